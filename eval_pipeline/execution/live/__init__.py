"""The one HTTP path that live systems and judges share."""
