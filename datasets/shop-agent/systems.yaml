production:
  kind: python
  call: 'agent.py:reply'
  price: {input: 1, output: 4}
large:      # a model that seldom slips, at five times the price
  kind: python
  call: 'agent.py:reply'
  arguments: {model: large}
  price: {input: 5, output: 20}
careful:    # production's model, which now checks its work
  kind: python
  call: 'agent.py:reply'
  arguments: {checks: true}
  price: {input: 1, output: 4}
