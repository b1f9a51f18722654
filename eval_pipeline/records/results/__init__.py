"""What the verbs return. `--json` prints these structs as they are."""
