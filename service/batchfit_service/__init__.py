"""The service behind `batchfit serve`. Its public surface is the REST API."""
