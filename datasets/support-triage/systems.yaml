production: {kind: python, call: 'triage.py:production'}
candidate: {kind: python, call: 'triage.py:candidate'}
previous: {kind: python, call: 'triage.py:previous'}
bilingual: {kind: python, call: 'triage.py:bilingual'}
