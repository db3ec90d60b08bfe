"""Seeded modules with one fault each: a Python branch on sizes, which an export freezes."""

import random
from collections.abc import Iterator
from pathlib import Path

KINDS = ("rare residue", "deep threshold", "special size", "relation", "small drift")
# How the model reads its sizes.
SPELLINGS = {
    "plain": "h, w = x.shape[1], x.shape[2]",
    "int": "h, w = int(x.shape[1]), int(x.shape[2])",
    "hidden": "h, w = int(x.shape[1]), int(x.shape[2])",
}
EXAMPLE = {"h": 6, "w": 5}
_CASE = '''"""{kind}"""

import torch

from everyshape import Case


class Planted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(1, 1, 3, padding=1)

    def forward(self, x):
        {spelling}
        y = self.conv(x.sum(2, keepdim=True).transpose(1, 2)).tanh()
        return y * {factor} if {test} else y


case = Case(Planted, inputs={{"x": "float32[1, h, w]"}}, dims={dims}, example={example})
'''


def write_planted(folder: Path, seed: int) -> Iterator[tuple[str, str, Path]]:
    """(spelling, kind, case file). The kind `control` has a branch that changes nothing."""
    for spelling, reading in SPELLINGS.items():
        for kind in (*KINDS, "control"):
            rng = random.Random(f"{seed} {spelling} {kind}")
            template, numbers, dims = _fault(rng.choice(KINDS) if kind == "control" else kind, rng)
            # As text, a number is out of reach of whatever reads the model's code.
            test = template.format(*(f'int("{n}")' if spelling == "hidden" else n for n in numbers))
            factor = {"small drift": 1.0002, "control": 1.0}.get(kind, 1.5)
            path = folder / f"{spelling}_{kind.replace(' ', '_')}_{seed}.py"
            path.write_text(
                _CASE.format(
                    kind=kind, spelling=reading, test=test, factor=factor, dims=dims, example=EXAMPLE
                )
            )
            yield spelling, kind, path


def _fault(kind: str, rng: random.Random) -> tuple[str, list[int], dict[str, tuple[int, int]]]:
    """A test that is false at the example, its numbers, and the ranges."""
    long, square = {"h": (1, 4096), "w": (1, 8)}, {"h": (1, 512), "w": (1, 512)}
    if kind == "rare residue":
        modulus = rng.randint(200, 1000)
        return "h % {} == {}", [modulus, rng.randrange(7, modulus)], long
    if kind == "deep threshold":
        return "h > {}", [rng.randint(3500, 4090)], long
    if kind == "special size":
        return "h == {}", [rng.randint(100, 4000)], long
    if kind == "relation":
        return *rng.choice(
            [("h == {} * w", [rng.randint(2, 9)]), ("w == h + {}", [rng.randint(0, 99)])]
        ), square
    modulus = rng.randint(16, 64)
    return "h % {} == {}", [modulus, rng.randrange(7, modulus)], long
