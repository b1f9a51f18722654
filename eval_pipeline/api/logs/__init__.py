"""Other tools' logs."""
