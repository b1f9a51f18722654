"""Scores, paired comparisons, the split into causes, and labels."""
