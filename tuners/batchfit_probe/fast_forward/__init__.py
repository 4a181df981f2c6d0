"""Takes a user's program to its end in seconds, to see its length and all the memory it needs.

`rewriting` makes the program report its loops, its counters and the conditions on them. Each `Loop`
then runs a few iterations, skips to just before the next condition that will change, moves the
counters on, and adds what the skipped iterations would have cost to the `Ledger`.
"""
