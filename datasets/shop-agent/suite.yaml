decision: Does the agent reliably make the change that a customer asks for?
population: Synthetic requests to a fictional shop, written by a model
reference_policy: Model-labelled
review: self
cases: {file: cases.jsonl, input: request, reference: statuses}
environment:
  user: {call: 'customer.py:terse', max_turns: 4}
  tools: 'shop.py:Shop'
  columns: [orders, item, email, knows_number]
runner: {repeats: 4}
graders:
  solved: {kind: json_fields, select: state, match: all}
metrics:
  all_of_4: {kind: pass_all_k, of: solved, k: 4}
  spend: {kind: mean, of: cost}
gate:
  claim: suite
  metrics: {all_of_4: {minimum: 0.8}, spend: {margin: 0.6}}
