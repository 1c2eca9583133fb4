"""What agents are written with. Authors import these names from `turnstream`."""
