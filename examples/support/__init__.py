"""A support agent on a SQLite shop."""
