"""The descriptor, as the probe gets it."""

from typing import Any

# The descriptor, as validated JSON.
Job = dict[str, Any]
