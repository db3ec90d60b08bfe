"""The platform that a result comes from."""

import functools
import platform
import re
from pathlib import Path

_FAMILIES = {"amd64": "x86_64", "aarch64": "arm64"}
# By the flags that announce them, the widest first.
_VECTORS = {"avx512f": "avx512", "avx2": "avx2", "sve": "sve", "asimd": "neon"}


@functools.cache
def processor_features() -> str:
    """The processor's feature flags. Libraries choose their kernels by them, which changes rounding."""
    try:
        features = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        features = None
    return features[1] if features else platform.processor()


def this_platform() -> str:
    family, features = platform.machine().lower(), processor_features().split()
    vectors = [name for flag, name in _VECTORS.items() if flag in features]
    return " ".join([platform.system().lower(), _FAMILIES.get(family, family), *vectors[:1]])


def differ(one: str | None, other: str | None, with_vectors: bool) -> bool:
    """Whether two platforms differ. What a result does not say of its platform is taken to be the same."""
    parts = 3 if with_vectors else 2
    return any(a != b for a, b in zip((one or "").split()[:parts], (other or "").split(), strict=False))
