"""A script that runs as several processes. The probe is rank 0 and leads; the others follow it."""
