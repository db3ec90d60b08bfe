"""What `Swap` puts in place of each of torch's functions."""

from everyshape.remedies.rewrites import layers, operators, sizes, spectra
from everyshape.remedies.rewrites.table import REWRITES

__all__ = ["REWRITES", "layers", "operators", "sizes", "spectra"]
