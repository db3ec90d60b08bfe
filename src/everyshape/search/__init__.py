"""Which shapes to try. Pure: it is handed a function that tries one, and starts no process."""
