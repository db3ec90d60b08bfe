"""The generated cases: `op/NAME` for each of torch's operators, and `model/TYPE` for transformers' architectures."""
