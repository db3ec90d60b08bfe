"""From one cell to its result: make the graph, load it, search, and judge."""
