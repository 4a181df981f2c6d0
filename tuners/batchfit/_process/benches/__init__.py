"""What the search measures on: batchfit's own loop (`steps`), or the user's, watched (`loop`).

Racing, generating and validating are parts that work on one of those.
"""
