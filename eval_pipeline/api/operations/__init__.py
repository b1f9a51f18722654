"""Nightly runs, alerts and the upkeep of the store."""
