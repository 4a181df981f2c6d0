"""A project's files as text: the values in them, and edits that leave all else as it is."""
