"""The probe's main loop, and the operations that it answers."""
