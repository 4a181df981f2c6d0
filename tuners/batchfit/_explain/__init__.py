"""Why the answer is what it is: what limits it, and what it costs."""
