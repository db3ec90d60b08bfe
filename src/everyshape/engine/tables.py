"""Learn the valid range of an index input from the tables that it reaches."""

import dataclasses
from collections.abc import Callable, Iterable

from everyshape.protocol.reference import DataReport
from everyshape.search.probe import Probe
from everyshape.search.recipes import values_of
from everyshape.spec.domain import MAX_SIZE
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import ITEM_BYTES


def with_table_ranges(
    signature: Signature,
    seed: int,
    follow: Callable[[Probe], DataReport | None],
    points: Iterable[dict[str, int]] | None = None,
) -> Signature:
    """The signature in which each integer input that has no range, and indexes a table, ranges over all of it.

    `follow` gives None for inputs that the model rejects. It is asked at `points`, or at likely examples.
    """
    names = [name for name, tensor in signature.inputs.items() if tensor.integers and not tensor.has_range]
    if not names:
        return signature
    # Two shapes tell a table of a fixed size from one whose size is a dim.
    seen: list[tuple[dict[str, int], DataReport]] = []
    for sizes in points or signature.example_choices():
        probe = Probe.at(sizes, seed)
        report = follow(probe) or follow(
            dataclasses.replace(probe, values=values_of(dict.fromkeys(names, ("all:0",))))
        )
        seen += [(sizes, report)] if report else []
        if len(seen) == 2 or (seen and not seen[0][1].lookups):
            break
    inputs = {name: tensor.text for name, tensor in signature.inputs.items()}
    axes = [axis for tensor in signature.inputs.values() for axis in tensor.shape if axis.names]
    for name in names:
        rows = [(s, min((each.size for each in r.lookups if each.input == name), default=0)) for s, r in seen]
        if not rows or not all(size > 0 for _, size in rows):
            continue
        fitting = [
            f"max({axis.text} - 1, 0)" for axis in axes if all(axis(sizes) == size for sizes, size in rows)
        ]
        fixed = [str(rows[0][1] - 1)] if len({size for _, size in rows}) == 1 else []
        dtype = signature.inputs[name].dtype
        most = 2 ** (8 * ITEM_BYTES[dtype] - dtype.startswith("int")) - 1
        for end in [*fitting, *fixed][:1]:
            top = end
            if end.isdecimal():
                top = str(min(int(end), most))
            elif most < MAX_SIZE:
                top = f"min({end}, {most})"
            learnt = f"{inputs[name]}:0..{top}"
            # The model may do more with the input than look it up, so see that it takes both ends.
            ends = [
                values_of({name: (f"all:{value}",), **dict.fromkeys(set(names) - {name}, ("all:0",))})
                for value in (0, min(rows[0][1] - 1, most))
            ]
            if all(follow(dataclasses.replace(Probe.at(rows[0][0], seed), values=values)) for values in ends):
                inputs[name] = learnt
    return Signature(**{**signature.to_json(), "inputs": inputs, "example": signature.given_example})
