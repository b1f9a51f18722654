"""The discovery pool, splits and personal data."""
