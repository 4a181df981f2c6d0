"""The records that a report is made of. A figure that was not measured is None."""
