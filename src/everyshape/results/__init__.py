"""The record: what a result holds, how results are stored, and how two sets of them compare."""
