"""Whether a runtime's outputs agree with the reference's. docs/method.md explains the rule."""
