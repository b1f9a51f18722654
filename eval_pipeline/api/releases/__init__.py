"""From an approved version to a release record."""
