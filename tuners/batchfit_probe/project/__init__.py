"""The user's code: its files, its live objects and its models."""
