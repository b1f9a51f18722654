telemetry:
  enabled: false
nux:
  enabled: false
# A pool is one endpoint. One run at a time keeps to the concurrency and rates that its systems declare.
concurrency:
  pools: {default_limit: 1, granularity: run}
  runs: {max_concurrent_runs: 4}
# A run whose process died is tried again, and resumes. One that failed for a reason is not.
run_retries: {enabled: true, max_retries: 2, retry_on_asset_or_op_failure: false}
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  max_runtime_seconds: 43200
  free_slots_after_run_end_seconds: 30
