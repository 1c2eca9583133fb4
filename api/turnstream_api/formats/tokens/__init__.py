"""The token stream: a turn's text and its outcome."""
