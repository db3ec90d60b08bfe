"""The folders that reproducers go into."""

import hashlib
import json
import re
from pathlib import Path

from everyshape.results.result import Result
from everyshape.sources.subject import Subject
from everyshape.stacks.catalog import cache_folder


def default_reproducers() -> Path:
    return cache_folder() / "reproducers"


def folder_name(subject: Subject, result: Result) -> str:
    """A readable name, which differs for two findings whose models merely share a name."""
    name = "-".join(
        [Path(result.case).name, result.variant, result.target.export, str(result.target.deployment)]
    )
    identity = json.dumps(
        [result.key, result.message, result.counterexample, result.example, subject.source.home]
    )
    readable = re.sub(r"[^\w.-]+", "-", name)[-100:].strip(".-")
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
