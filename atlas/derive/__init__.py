"""Derive the atlas's specs from torch's OpInfo database and from transformers' configs."""
