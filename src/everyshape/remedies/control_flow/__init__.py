"""Python's branches and loops as ONNX's If and Loop, under the TorchScript exporter.

`syntax` rewrites a function, so that `tracing` can run both sides of a branch, and one turn of a loop, between
`markers`. `folding` then moves the nodes between those into an If or a Loop. Nothing is scripted, so the code around
may be any Python.
"""
