"""The search. It sees a `Bench` and nothing else: no clock, process or database."""
