"""Dagster assets. The only package that imports Dagster."""
