"""The values in a user's program that trials change, and where a program may keep them."""
