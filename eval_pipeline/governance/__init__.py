"""Decisions that people make and git keeps."""
