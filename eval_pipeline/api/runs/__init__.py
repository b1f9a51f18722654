"""Scoring systems, and comparing their scores."""
