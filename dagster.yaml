# Used by `dagster dev` in this checkout. `eval-pipeline ui` keeps its own under .eval-pipeline/dagster.
telemetry:
  enabled: false
nux:
  enabled: false
