"""What is tested: cases, tensor specs, dims and the expression language. Runs on Python 3.9."""
