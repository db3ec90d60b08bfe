"""What `check`, `fix` and `run` print and write about their results."""
