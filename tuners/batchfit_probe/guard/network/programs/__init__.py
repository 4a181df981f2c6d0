"""Stops the child programs that upload or delete, and lets them read."""
