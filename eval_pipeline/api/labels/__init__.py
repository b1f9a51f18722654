"""People's labels: calibration, review and corrected estimates."""
