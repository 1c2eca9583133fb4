"""Stored files: their bytes, the links to them, and how they enter and leave messages."""
