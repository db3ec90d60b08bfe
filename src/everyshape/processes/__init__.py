"""Worker processes: how they are started, supervised and shared."""
