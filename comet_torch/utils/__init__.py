"""Atomic writes, serialization, parallelism and user messages."""
