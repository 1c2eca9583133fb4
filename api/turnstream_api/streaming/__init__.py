"""Getting a turn's log to its viewers, in any format."""
