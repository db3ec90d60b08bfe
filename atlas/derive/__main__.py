"""`python -m atlas.derive operators|models|called [NAME...]`: write the specs again, or only those that are named."""

import argparse
import importlib
import json
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import torch

from atlas.derive.calls import NoSpec
from everyshape.spec.files import write_atomically

_ATLAS = Path(__file__).parents[1]


def _derive(kind: str, name: str) -> Any:
    try:
        return importlib.import_module(f"atlas.derive.{kind}").derive(name)
    except NoSpec as reason:
        return str(reason)


def _derive_apart(kind: str, name: str) -> Any:
    """Invalid inputs are tried on purpose, and some kernels crash on them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(_derive, kind, name).result()
        except BrokenProcessPool:
            return "eager crashes on values near those of its samples"


def _format(version: str, specs: dict[str, Any]) -> str:
    """One call, model or reason a line, so that a change reads well in a diff."""

    def entry(name: str, spec: Any) -> str:
        lines = ",\n".join(f"  {json.dumps(call)}" for call in spec) if isinstance(spec, list) else None
        return f"{json.dumps(name)}: " + (f"[\n{lines}]" if lines else json.dumps(spec))

    entries = ",\n".join(entry(name, specs[name]) for name in sorted(specs))
    return f'{{"derived_with": {json.dumps(version)}, "specs": {{\n{entries}\n}}}}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["operators", "models", "called"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    source, path = (
        importlib.import_module(f"atlas.derive.{arguments.kind}"),
        _ATLAS / f"{arguments.kind}.json",
    )
    known = source.names()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"there are no such {arguments.kind}: {', '.join(sorted(unknown))}")
    specs = json.loads(path.read_bytes())["specs"] if arguments.names and path.exists() else {}
    derive = _derive_apart if arguments.kind == "operators" else _derive
    for name in arguments.names or known:
        specs[name] = derive(arguments.kind, name)
        print(f"{name}: {specs[name] if isinstance(specs[name], str) else 'derived'}", flush=True)
    write_atomically(path, _format(source.VERSION, specs))


if __name__ == "__main__":
    main()
