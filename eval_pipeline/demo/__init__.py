"""`eval-pipeline demo`: the example suites' histories, replayed and narrated."""
