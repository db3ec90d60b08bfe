"""References: what gives the right answer. One file each, behind `base.Reference`."""

from everyshape.engine.references.base import Reference
from everyshape.engine.references.eager import EagerReference
from everyshape.engine.references.gradients import GradientReference

# By the names that stacks.toml uses.
REFERENCES: dict[str, type[Reference]] = {"eager": EagerReference, "gradients": GradientReference}
