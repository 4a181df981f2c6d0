"""Unified diffs of a user's files: making one, and applying it."""
