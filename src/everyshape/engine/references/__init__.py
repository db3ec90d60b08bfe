"""References: what gives the right answer."""
