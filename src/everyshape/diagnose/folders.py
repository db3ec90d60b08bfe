"""The folders that reproducers go into."""

import hashlib
import json
import re
from pathlib import Path

from everyshape.problem import Problem
from everyshape.results.result import Result
from everyshape.stacks.catalog import cache_folder


def default_reproducers() -> Path:
    return cache_folder() / "reproducers"


def folder_name(problem: Problem, result: Result) -> str:
    """A readable name, which differs for two findings whose models merely share a name."""
    name = "-".join(
        [Path(result.case).name, result.variant, result.target.export, str(result.target.deployment)]
    )
    identity = json.dumps(
        [result.key, result.message, result.counterexample, result.example, problem.model.home]
    )
    readable = re.sub(r"[^\w.-]+", "-", name)[-100:].strip(".-")
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
