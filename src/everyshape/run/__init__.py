"""The check of one cell, from its graph to its result."""
