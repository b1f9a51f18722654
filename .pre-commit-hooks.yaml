# Approval comes after the commit, so the hook does not ask for it. It runs in your own environment, where your
# Python graders can be imported.
- id: eval-pipeline-check
  name: eval-pipeline check
  description: Refuses an edited snapshot, or an eval change with no new version.
  entry: eval-pipeline check --no-approvals
  language: system
  pass_filenames: false
  always_run: true
