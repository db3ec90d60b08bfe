"""What a graph does outside the ranges that the user declared. It must be right there too, or raise."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Sequence

from everyshape.engine.runtime_session import Prober
from everyshape.events import Repairing
from everyshape.problem import Problem
from everyshape.repair.verifying import cell_of_file
from everyshape.run.searching import CellRun
from everyshape.run.session import ProblemSession
from everyshape.search.probe import Probe
from everyshape.spec.domain import MAX_SIZE, Domain
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, all_of, bounds
from everyshape.spec.signature import Signature
from everyshape.wording import AS_DECLARED

# The declared sizes have been searched already, so this is mostly for edges and far sizes.
_SHAPES = 60
# Stands among the dims for the conditions of `where`.
_WHERE = ""


def guard_for_the_ranges(
    run: CellRun, guard: str | None, on_finding: Callable[[CellRun], object] = lambda beyond: None
) -> str | None:
    """A passed graph's `guard`, with the declared bounds beyond which it is not known to be right. Else None.

    `on_finding` gets each search that found it wrong there.
    """
    assert run.graph is not None
    problem, graph = run.cell.problem, run.graph
    spec, ranges = problem.inputs, problem.inputs.whole_domain().ranges
    is_declared = {dim: dim not in spec.bounds or spec.bounds[dim].why == AS_DECLARED for dim in ranges}
    # An axis that the graph has fixed makes the runtime refuse other sizes.
    is_free = {
        dim
        for name, dims in (run.result.graph_dims or {}).items()
        for axis, size in zip(spec.signature.inputs[name].shape, dims, strict=False)
        for dim in axis.names
        if not isinstance(size, int)
    }
    bounded = [
        dim for dim, (_, high) in ranges.items() if high < MAX_SIZE and is_declared[dim] and dim in is_free
    ]
    rules = [] if spec.is_inferred else [rule for rule in spec.signature.where if rule.text != guard]
    bounded += [_WHERE] if rules else []
    opened, workspace = (
        set(bounded),
        graph.workspace.with_options(shapes=spec.option_for(_SHAPES), budget=None),
    )
    cell = cell_of_file(run, graph.with_noise or graph.path)
    while opened:
        workspace.emit(Repairing(str(run.cell.key), "trying it beyond the declared ranges"))
        try:
            wider = dataclasses.replace(cell, problem=_opened(problem, opened, rules))
        except InputError:  # Without its conditions, an axis may be of no valid size.
            opened -= {_WHERE} if _WHERE in opened else opened
            continue
        with ProblemSession(workspace, has_one_cell=True) as session, session.run(wider) as beyond:
            if beyond.result.status == "pass":
                break
            sizes = beyond.result.counterexample if beyond.result.is_finding else None
            if sizes:
                on_finding(beyond)
        # A counterexample is as small as it can be, so a size below its range is the last suspect.
        dims = opened & ranges.keys() if sizes else set()
        above = {dim for dim in dims if sizes and sizes[dim] > ranges[dim][1]}
        broken = opened & {_WHERE} if sizes and not all(rule(sizes) for rule in rules) else set()
        opened -= above or broken or {dim for dim in dims if sizes and sizes[dim] < ranges[dim][0]} or opened
    tests = [
        [rule.text for rule in rules] if dim == _WHERE else [_bound(problem, dim)]
        for dim in bounded
        if dim not in opened
    ]
    return all_of([*([guard] if guard else []), *itertools.chain(*tests)]) if tests else None


def refuses_beyond(run: CellRun, guard: str) -> bool:
    """Whether the runtime raises just past each upper bound that a guard has."""
    assert run.graph is not None
    assert run.session is not None
    assert run.comparisons is not None
    signature, holds = run.graph.signature, Expression(guard)
    whole = run.cell.problem.inputs.whole_domain(signature)
    wider = Domain({dim: (low, MAX_SIZE) for dim, (low, _) in whole.ranges.items()}, whole.conditions)
    wanted = ({**signature.example, dim: high + 1} for dim, high in signature.domain.highest.items())
    points = [point for point in map(wider.nearest, wanted) if point and not holds(point)]
    prober = Prober(run.session, run.comparisons)
    return all(
        prober.attempt_one(run.graph.answers.at(Probe.at(point))).kind in ("error", "rejected")
        for point in points
    )


def _opened(problem: Problem, opened: Collection[str], rules: Sequence[Expression]) -> Problem:
    spec, described = problem.inputs, problem.inputs.signature.to_json()
    dims = {
        dim: [min(low, 1) if dim in opened else low, max(high, low + (dim in opened))]
        for dim, (low, high) in described["dims"].items()
    }
    where = [rule.text for rule in spec.signature.where if _WHERE not in opened or rule not in rules]
    signature = Signature(**{**described, "dims": dims, "where": where})
    beyond = {**spec.beyond, **dict.fromkeys(dims.keys() & opened, MAX_SIZE)}
    ends = {dim: bound for dim, bound in spec.bounds.items() if dim not in opened}
    return problem.but(inputs=dataclasses.replace(spec, signature=signature, beyond=beyond, bounds=ends))


def _bound(problem: Problem, dim: str) -> str:
    """On the dim itself, or else on an axis that has it, since a graph sees only axes."""
    signature, whole = problem.inputs.signature, problem.inputs.whole_domain()
    axes = [axis for tensor in signature.inputs.values() for axis in tensor.shape if dim in axis.names]
    term = (
        Expression(dim)
        if any(axis.linear() for axis in axes)
        else min(axes, key=lambda axis: len(axis.names))
    )
    low, high = bounds(term.tree, whole.ranges)
    if low == high:
        return f"{term.text} == {low}"
    return f"{low} <= {term.text} <= {high}" if low > 1 else f"{term.text} <= {high}"
