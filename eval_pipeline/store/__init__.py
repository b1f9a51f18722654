"""Immutable results on disk, and SQL over them."""
