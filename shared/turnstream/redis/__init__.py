"""Redis: the connections, each turn's log, and the queue of jobs. It may lose anything."""
