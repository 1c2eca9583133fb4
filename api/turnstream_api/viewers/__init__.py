"""The readers of turns on one replica: what each must be sent next, and what they share."""
