"""A whole job, from descriptor to report, and `doctor`."""
