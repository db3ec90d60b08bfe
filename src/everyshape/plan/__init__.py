"""The sources of probes, one in each file: near sizes, values, loops and extreme values."""
