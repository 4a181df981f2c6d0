"""The descriptor: its keys, their spellings, and the files that hold it."""
