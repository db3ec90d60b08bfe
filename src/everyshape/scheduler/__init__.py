"""Runs many cells: which ones a run has, their order and threads, and the cache."""
