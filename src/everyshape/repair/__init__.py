"""From a finding to a verified graph: choose remedies, try them, and search the result afresh."""
