"""Where reproducers go."""

import hashlib
import json
import re
from pathlib import Path

from everyshape.results.result import Result
from everyshape.stacks.catalog import cache_folder


def default_reproducers() -> Path:
    return cache_folder() / "reproducers"


def folder_name(result: Result) -> str:
    """Readable, and different for two findings whose models merely share a name."""
    name = "-".join([Path(result.case).name, result.variant, result.target.export, result.runtime])
    identity = json.dumps(
        [result.key, result.message, result.counterexample, result.example, str(Path.cwd())]
    )
    return (
        re.sub(r"[^\w.-]+", "-", name)[-100:].strip(".-")
        + "-"
        + hashlib.sha256(identity.encode()).hexdigest()[:8]
    )
