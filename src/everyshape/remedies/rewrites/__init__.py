"""What `Swap` puts in place of each of torch's functions."""

from everyshape.remedies.rewrites import arithmetic, layers, operators, options, sizes, spectra
from everyshape.remedies.rewrites.table import REWRITES

__all__ = ["REWRITES", "arithmetic", "layers", "operators", "options", "sizes", "spectra"]
