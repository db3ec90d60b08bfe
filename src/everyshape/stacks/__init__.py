"""Pinned environments, and the worker processes that run in them."""
