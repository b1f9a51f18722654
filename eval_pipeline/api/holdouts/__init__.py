"""Sealing, revealing and erasing cases."""
