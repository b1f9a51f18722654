"""Overlap with development data."""
