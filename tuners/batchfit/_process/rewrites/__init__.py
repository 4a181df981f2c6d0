"""Settings that a program may have no place for, and the plain code that gives them to it."""
