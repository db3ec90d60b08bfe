"""From a finding to its condition, its blame, a reproducer and the known case that it matches."""
