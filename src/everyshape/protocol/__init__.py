"""The typed messages between host and worker, and the channel that carries them. Runs on Python 3.9."""
