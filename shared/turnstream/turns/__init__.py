"""A turn's life: its state machine, reading it as it stands, ending it, and rescuing it."""
