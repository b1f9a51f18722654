decision: Can the router send each support ticket to the right queue?
population: Synthetic English and German tickets to a fictional shop, written by a model
reference_policy: Model-labelled under rubric.md
review: self
rubric: rubric.md
cases:
  file: cases.jsonl
  input: ticket
  reference: queue
  family: conversation
graders:
  correct: {kind: contains}
slices:
  language: {by: language}
  refunds: {where: "queue = 'refund'", critical: true}
bridge: {anchors: [production, previous], margin: 0.05}
nightly: {cron: "0 2 * * *", systems: [production]}
gate:
  margin: 0.05
  slices:
    refunds: {margin: 0.1}    # too few tickets to resolve five points
