"""For `objective: training_time`: which settings train the same model as the user's own."""
