"""From trials to an answer: the recommendation, what limits it, warnings and costs."""
