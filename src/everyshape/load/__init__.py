"""From what a user named to problems. Each kind of target has a file, and `kinds.py` tells which it is."""
