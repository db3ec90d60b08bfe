"""A training step in eager torch as the reference."""

from everyshape.engine.references.eager import EagerReference


class GradientReference(EagerReference):
    """The original module in training mode. The gradients of its inputs and weights follow its outputs."""

    service = "references.gradients"
