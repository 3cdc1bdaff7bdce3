"""Runnable examples. None needs a key."""
