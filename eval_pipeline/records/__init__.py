"""Shared types, hashing, errors, and reading and writing files."""
