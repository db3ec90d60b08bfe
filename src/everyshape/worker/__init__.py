"""The code that runs inside a stack, on Python 3.9 or later. Each `Service` class answers the host's requests."""
