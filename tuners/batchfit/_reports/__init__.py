"""The report as a whole, its files, and the REST resources that carry it."""
