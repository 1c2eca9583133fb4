"""Tasks, threads, outages and fair shares. Nothing here knows what a turn is."""
