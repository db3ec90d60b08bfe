"""From a draft of the inputs to a whole case, by asking the reference."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from everyshape.engine.references.base import Reference
from everyshape.engine.references.graph import GraphReference
from everyshape.infer.contents import follow, write_specs
from everyshape.infer.draft import Draft, Overrides
from everyshape.infer.flags import flags_of
from everyshape.infer.guesses import guess_sizes
from everyshape.infer.layout import Layout, lay_out
from everyshape.infer.oracle import Oracle
from everyshape.infer.ranges import RangeFinder
from everyshape.infer.relations import learn_relations
from everyshape.infer.roles import is_about_padding, role_of
from everyshape.infer.samples import Sample
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.tensor import Tensor
from everyshape.sources.graph_file import GraphModel
from everyshape.sources.subject import Extras
from everyshape.spec.case import ALL_OUTPUTS, Case, Definition
from everyshape.spec.domain import format_sizes, parse_range
from everyshape.spec.errors import InputError, hint
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import ITEM_BYTES


def placeholder_case(draft: Draft, overrides: Overrides) -> Case:
    """A case with the draft's names, which is all that it takes to open a reference."""
    if not draft:
        raise InputError(
            "the model takes no tensor that can be drawn, so there is nothing to vary: "
            f"the dtypes are {', '.join(ITEM_BYTES)}"
        )
    inputs = {path: f"{leaf.dtype}[]" for path, leaf in draft.items()}
    return Case(Definition("model"), inputs, constants=overrides.constants, ignore=overrides.ignore)


def infer(
    reference: Reference, draft: Draft, overrides: Overrides, samples: Sequence[Sample]
) -> tuple[Case, Extras]:
    """The reference is open. Raises InputError."""
    source, oracle = reference.cell.subject.source, Oracle(reference, draft)
    is_on_trial = isinstance(source, GraphModel) and source.is_on_trial
    given = {name: parse_range(name, span) for name, span in overrides.dims.items()}
    _size_by_samples(draft, samples)
    runs = guess_sizes(draft, oracle, given, overrides.example or {})
    layout = lay_out(draft)
    inputs = oracle.inputs(layout.shapes({}))
    report = follow(oracle, inputs)
    oracle.indices = {lookup.input for lookup in report.lookups} if report else ()
    notes = learn_relations(layout, oracle, given, is_on_trial) if runs else []
    for name in (name for name in [*given, *(overrides.example or {})] if name not in layout.example):
        raise InputError(f"the inputs have no dim {name!r}: {hint(name, layout.example)}")
    try:
        constants = (
            reference.survey(inputs).constants if runs and not isinstance(reference, GraphReference) else []
        )
    except LibraryError:
        constants = []
    sizes = [sizes_of_sample(sample, _shapes_only(draft, layout)) for sample in samples]
    on_trial = reference.info if is_on_trial and isinstance(reference, GraphReference) else None
    ranges = RangeFinder(draft, layout, oracle, constants, on_trial).find(given, sizes)
    where = [*overrides.where, *_conditions(layout, overrides.where, ranges.spans)]
    specs, dims = write_specs(draft, layout, oracle, ranges.spans), {**ranges.spans, **overrides.dims}
    masks = [
        p
        for p, leaf in draft.items()
        if role_of(p, leaf) in ("mask", "padding") and is_about_padding(p, leaf)
    ]
    # Asked of the spec's own masks, this would hide what the user declared them to show.
    masks = [path for path in masks if not draft[path].given]
    padding = overrides.ignore_padding or ({ALL_OUTPUTS: "+".join(masks)} if masks else {})
    example = Signature(specs, dims, where).domain.nearest(layout.example) if runs else None
    case = Case(
        Definition("model"),
        specs,
        dims,
        where,
        {**(example or {}), **(overrides.example or {})},
        constants=overrides.constants,
        ignore=overrides.ignore,
        ignore_padding=padding,
    )
    if not layout.example:
        notes.append("no axis of any input is dynamic, so there is only one shape to check")
    notes = [*notes, *ranges.notes, *sample_notes(samples, case.signature)]
    return case, Extras([sample.tensors for sample in samples], flags_of(case), notes, ranges.shapes)


def sizes_of_sample(sample: Sample, signature: Signature) -> dict[str, int]:
    """Raises InputError."""
    sizes = signature.sizes_of({path: tensor.array.shape for path, tensor in sample.tensors.items()})
    if sizes is None:
        pairs = (
            f"{p} is {list(t.array.shape)} for {signature.inputs[p].text}" for p, t in sample.tensors.items()
        )
        raise InputError(
            f"the sample {sample.origin} fits no input at any one set of sizes: {'; '.join(pairs):.300}"
        )
    return sizes


def sample_notes(samples: Sequence[Sample], signature: Signature) -> list[str]:
    outside = {s.origin: at for s in samples if (at := sizes_of_sample(s, signature)) not in signature.domain}
    return [
        f"{origin}, at {format_sizes(sizes)}, lies outside the ranges, so it was only cropped and tiled"
        for origin, sizes in outside.items()
    ]


def example_sample(draft: Draft) -> list[Sample]:
    """The example as a sample, with those of its tensors that the flags have left as they were."""
    tensors = {
        path: Tensor(leaf.dtype, leaf.example)
        for path, leaf in draft.items()
        if leaf.example is not None and list(np.shape(leaf.example)) == [axis.size for axis in leaf.axes]
    }
    return [Sample("the example", tensors)] if len(tensors) == len(draft) else []


def _size_by_samples(draft: Draft, samples: Sequence[Sample]) -> None:
    """Where there is no example, a whole sample serves as one."""
    whole = next((sample for sample in samples if sample.tensors.keys() == draft.keys()), None)
    for path, leaf in draft.items() if whole else ():
        if whole and leaf.example is None:
            leaf.example = whole.tensors[path].array
            leaf.axes = [
                dataclasses.replace(a, size=n) for a, n in zip(leaf.axes, leaf.example.shape, strict=True)
            ]


def _shapes_only(draft: Draft, layout: Layout) -> Signature:
    inputs = {path: f"{draft[path].dtype}[{','.join(axes)}]" for path, axes in layout.axes.items()}
    return Signature(inputs, {dim: (size, size) for dim, size in layout.example.items()})


def _conditions(layout: Layout, given: Sequence[str], ranges: dict[str, tuple[int, int]]) -> list[str]:
    """A condition of the user's on a dim takes the place of ours."""
    spoken = {name for text in given for name in Expression(text).names}
    return [
        f"{dim} % {step} == {layout.example[dim] % step}"
        for dim, step in layout.steps.items()
        if dim not in spoken and ranges[dim][0] < ranges[dim][1]
    ]
