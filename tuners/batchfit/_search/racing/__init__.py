"""The race of `objective: learning`: batch sizes and learning rates, trained for real."""
