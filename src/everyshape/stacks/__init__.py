"""Pinned environments, and the interpreters that workers run under."""
