"""Runs many cells: targets, scheduling and the cache, and `check` on a user's own model."""
