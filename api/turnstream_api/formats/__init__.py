"""One package for each wire format, with its request body, its encoder and its routes."""
