"""`/turn` and its event stream, which shows every event under its own name."""
