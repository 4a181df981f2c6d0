"""Steps that a library's own training loop takes, between pauses."""
