"""The code location that workspace.yaml and `eval-pipeline ui` load."""

from eval_pipeline.orchestration.definitions import definitions

defs = definitions()
