"""The graph that is checked, made from its source."""
