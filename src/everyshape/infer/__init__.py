"""Infer a spec of the inputs from an example, a graph or samples, and from what the reference accepts."""
