"""`batchfit check`: a git revision and the working tree, measured in alternation."""
