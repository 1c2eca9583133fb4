"""HTTP responses that last as long as a turn, in any format."""
