"""Finding a suite's cases in other texts."""
