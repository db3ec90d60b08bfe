"""What `Swap` puts in place of each of torch's functions."""

from everyshape.remedies.rewrites import arithmetic, operators, options, sizes
from everyshape.remedies.rewrites.table import REWRITES

__all__ = ["REWRITES", "arithmetic", "operators", "options", "sizes"]
