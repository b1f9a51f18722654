"""The `leakage` block of suite.yaml: the data that development has seen."""

from eval_pipeline.records.config import Settings


class Leakage(Settings, frozen=True, kw_only=True):
    threshold: float = 0.8
