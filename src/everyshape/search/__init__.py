"""Which shapes to try. The search is given a function that tries them, and starts no process itself."""
