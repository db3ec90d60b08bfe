"""From a draft of the inputs to a whole input spec, by asking the reference."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from everyshape.engine.references.base import Reference
from everyshape.evidence import Gap, Note
from everyshape.infer.contents import follow, write_specs
from everyshape.infer.contracts import Contract, contract_of
from everyshape.infer.draft import Draft, example_shapes
from everyshape.infer.guesses import guess_sizes
from everyshape.infer.layout import Layout, Period, lay_out
from everyshape.infer.oracle import Oracle
from everyshape.infer.ranges import RangeFinder, Ranges
from everyshape.infer.relations import learn_relations
from everyshape.infer.role_tests import find_padded_outputs, settle_roles
from everyshape.infer.roles import guess_role
from everyshape.infer.samples import Sample
from everyshape.infer.structure import learn_structure
from everyshape.options import DEFAULT_SHAPES, Options
from everyshape.problem import InputSpec
from everyshape.protocol.tensor import Tensor
from everyshape.results.result import Assumption
from everyshape.search.probe import as_dtype
from everyshape.spec.domain import MAX_SIZE, format_range, format_sizes, parse_range
from everyshape.spec.errors import InputError, hint
from everyshape.spec.expression import Expression
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import ITEM_BYTES


def names_only(draft: Draft, options: Options) -> InputSpec:
    """A spec with the draft's names and no sizes, which is all that it takes to open a reference."""
    if not draft:
        raise InputError(
            "the model takes no tensor that can be drawn, so there is nothing to vary: "
            f"the dtypes are {', '.join(ITEM_BYTES)}"
        )
    inputs = {path: f"{leaf.dtype}[]" for path, leaf in draft.items()}
    return InputSpec.declared_by(Options(inputs=inputs, constants=options.constants, ignore=options.ignore))


def infer(
    reference: Reference,
    draft: Draft,
    options: Options,
    samples: Sequence[Sample],
    operators: Collection[str] = (),
) -> tuple[InputSpec, list[Gap | Note]]:
    """The spec, and what finding it has left out or has to tell. Raises InputError.

    The reference is open. `operators` are those of the graph that is to be checked, where there is one already.
    """
    with Oracle(reference, draft) as oracle:
        return _infer(oracle, draft, options, samples, operators)


def _infer(
    oracle: Oracle, draft: Draft, options: Options, samples: Sequence[Sample], operators: Collection[str]
) -> tuple[InputSpec, list[Gap | Note]]:
    checked_graph = oracle.reference.checked_graph
    given = {name: parse_range(name, span) for name, span in options.dims.items()}
    _size_by_samples(draft, samples)
    for path, leaf in draft.items():
        leaf.role = guess_role(path, leaf)
    runs = guess_sizes(draft, oracle, given, options.example)
    if runs:
        _follow_values(draft, oracle)
        settle_roles(draft, oracle)
        learn_structure(draft, oracle)
    layout = lay_out(draft)
    told = learn_relations(layout, oracle, given, checked_graph is not None) if runs else []
    for name in [*given, *options.example]:
        if name not in layout.example:
            raise InputError(f"the inputs have no dim {name!r}: {hint(name, layout.example)}")
    sizes = [sizes_of_sample(sample, _shapes_only(draft, layout)) for sample in samples]
    ranges = RangeFinder(draft, layout, oracle, checked_graph).find(given, sizes)

    periods = _conditions(layout, options.where, ranges.spans)
    has_sample = bool(samples) and samples[0].tensors.keys() == draft.keys()
    specs = write_specs(draft, layout, oracle, ranges.spans, has_sample)
    contract = contract_of(operators, draft, layout, specs)
    specs, where = {**specs, **contract.inputs}, (*options.where, *periods, *contract.where)
    dims = {**ranges.spans, **{dim: options.dims[dim] for dim, span in given.items() if span[1] < MAX_SIZE}}
    signature = Signature(specs, dims, where)
    example = signature.domain.nearest(layout.example) if runs else None
    padding = options.ignore_padding
    if example and not padding:
        padding = find_padded_outputs(draft, oracle, signature.with_example(example))
    whole = options.but(
        inputs=specs,
        dims=dims,
        where=where,
        example={**(example or {}), **options.example},
        ignore_padding=padding,
    )
    spec = InputSpec.declared_by(
        whole,
        samples=[sample.tensors for sample in samples],
        assumptions=list(_assumptions(options, whole, draft, layout, ranges, oracle.indices, contract)),
        inferred=frozenset(path for path, leaf in draft.items() if not leaf.given),
        beyond=ranges.beyond,
        bounds=ranges.bounds,
        known_work=ranges.known_work,
        affordable_shapes=ranges.shapes if ranges.shapes and ranges.shapes < DEFAULT_SHAPES else None,
    )
    if not layout.example:
        told.append(Note("no axis of any input is dynamic, so there is only one shape to check"))
    return spec, [*told, *contract.told, *ranges.told, *map(Note, sample_notes(samples, spec.signature))]


def _follow_values(draft: Draft, oracle: Oracle) -> None:
    """See which inputs index a table, and what each is tested for being."""
    report = follow(oracle, oracle.inputs(example_shapes(draft)))
    if report is None:
        return
    lookups = sorted(report.lookups, key=lambda lookup: -lookup.size)
    oracle.indices = {lookup.input: lookup.size for lookup in lookups}
    oracle.overwriting = {lookup.input for lookup in lookups if lookup.overwrites}
    for test in report.tests.values():
        if test.is_equality and test.bound is not None and len(test.sources) == 1:
            draft[test.sources[0]].equals.append(test.bound)


def _assumptions(
    given: Options,
    whole: Options,
    draft: Draft,
    layout: Layout,
    ranges: Ranges,
    indices: Collection[str],
    contract: Contract,
) -> Iterator[Assumption]:
    """Each fact of the `whole` description, with its ground."""
    for path, text in whole.inputs.items():
        leaf, fact = draft[path], f"{path} is {text}"
        if leaf.given:
            yield Assumption(fact=fact, ground="declared")
        elif path in contract.inputs:
            yield Assumption(fact=fact, ground="graph")
        else:
            is_shown = path in indices or leaf.tokens or leaf.structure
            yield Assumption(fact=fact, ground="experiment" if is_shown else "guess")
    for dim, (low, high) in ranges.spans.items():
        end = ranges.beyond.get(dim, high)
        is_declared = dim in given.dims or end == layout.declared[dim].high
        fact = f"{dim}={format_range(low, end)}"
        yield Assumption(fact=fact, ground="declared" if is_declared else ranges.limits.get(dim, "guess"))
    yield from layout.assumptions
    for text in whole.where:
        if text in contract.where:
            yield Assumption(fact=text, ground="graph")
        else:
            yield Assumption(fact=text, ground="declared" if text in given.where else "experiment")
    for output, mask in whole.ignore_padding.items():
        fact = f"{mask} marks the padding of output {output}"
        yield Assumption(fact=fact, ground="declared" if given.ignore_padding else "experiment")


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
        path: Tensor(leaf.dtype, as_dtype(leaf.example, leaf.dtype))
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
        _periodic(dim, layout.example[dim], period)
        for dim, period in layout.periods.items()
        if dim not in spoken and ranges[dim][0] < ranges[dim][1]
    ]


def _periodic(dim: str, size: int, period: Period) -> str:
    length, below, above = period
    if not (below or above):
        return f"{dim} % {length} == {size % length}"
    shift = (below - size) % length
    return f"{f'({dim} + {shift})' if shift else dim} % {length} <= {below + above}"
