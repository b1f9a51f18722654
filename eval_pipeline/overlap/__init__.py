"""Finding a suite's cases in the data that development has seen."""
