"""Measurements behind docs/reference/benchmarks.md. Run them with `python -m benchmarks [NAME...]`."""
