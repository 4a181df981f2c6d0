"""Takes jobs from the queue to a device, here or on a cluster."""
