"""The code location that workspace.yaml and `eval-pipeline ui` load."""

import dagster as dg

from eval_pipeline.orchestration.definitions import definitions

# A process per step would cost more than most steps do.
defs = dg.Definitions.merge(definitions(), dg.Definitions(executor=dg.in_process_executor))
