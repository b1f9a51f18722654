"""Checking the records, and looking back at them."""
