"""Reading other tools' logs."""
