"""Benchmarks. Each figure is a ratio of contenders that take turns in one run."""
