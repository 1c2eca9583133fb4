"""What every process agrees on: parts, events, steps, log entries and the fold. No I/O."""
