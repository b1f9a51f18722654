"""The verbs: load, apply the rules, save."""
