"""The worker's side of each reference that runs on torch."""
