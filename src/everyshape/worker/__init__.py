"""Runs inside a stack, on Python 3.9 or later. Each `Service` class is called by the host over a socket."""
