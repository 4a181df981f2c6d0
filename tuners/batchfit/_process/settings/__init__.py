"""The values in a user's program that trials change. `finding.KINDS` lists where they may be."""
