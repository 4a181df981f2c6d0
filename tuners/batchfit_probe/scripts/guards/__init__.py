"""Keep a script from changing the user's files."""
