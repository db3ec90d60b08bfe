"""How many planted faults each way of choosing shapes finds, and how soon. All of them use everyshape's comparison."""

import argparse
import collections
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from modules import originals
from planted import write_planted
from tabulate import tabulate

from everyshape.engine.cell import Cell
from everyshape.engine.runtime_session import Prober
from everyshape.engine.workspace import Workspace, usable_cores
from everyshape.options import DEFAULT_SHAPES, Options
from everyshape.plan.sizes import plan_probes
from everyshape.registry import load_cases
from everyshape.run.searching import CellRun
from everyshape.run.session import ProblemSession
from everyshape.search.probe import Probe
from everyshape.search.run import search
from everyshape.search.trials import Outcome, Trials

BUDGET = DEFAULT_SHAPES
# For each method, how many shapes it took to the first failure, or None.
Attempt = dict[str, int | None]


class _Found(Exception):
    """Ends a method at its first failure."""


def export_shape(run: CellRun, trials: Trials, seed: int) -> None:
    trials(Probe.at(trials.signature.example, seed))


def three_fixed(run: CellRun, trials: Trials, seed: int) -> None:
    domain = trials.signature.domain
    for point in filter(None, map(domain.nearest, [trials.signature.example, domain.lowest, domain.highest])):
        trials(Probe.at(point, seed))


def uniform(run: CellRun, trials: Trials, seed: int) -> None:
    """The export shape, then as many distinct random ones as the budget allows."""
    rng, domain = random.Random(seed), trials.signature.domain
    draws = ({name: rng.randint(*ends) for name, ends in domain.ranges.items()} for _ in range(20 * BUDGET))
    probes = dict.fromkeys(Probe.at(p, seed) for p in [trials.signature.example, *draws] if p in domain)
    list(trials.each(list(probes)[:BUDGET]))


def everyshape(run: CellRun, trials: Trials, seed: int) -> None:
    search(trials, plan_probes(trials.signature, BUDGET, seed, run.hints))


METHODS = {
    "export shape": export_shape,
    "three fixed": three_fixed,
    "random": uniform,
    "everyshape": everyshape,
}


def shapes_to_failure(method: Callable[..., None], run: CellRun, seed: int) -> int | None:
    tried, prober = set(), Prober(run.session, run.comparisons)

    def attempt(probes: Sequence[Probe]) -> list[Outcome]:
        outcomes = prober.attempt(probes)
        for probe, outcome in zip(probes, outcomes, strict=False):
            tried.add(probe.shape)
            if outcome.failed:
                raise _Found
        return outcomes

    try:
        method(run, Trials(run.graph.signature, attempt), seed)
    except _Found:
        return len(tried)
    return None


def attempts(workspace: Workspace, cell: Cell, seeds: Sequence[int], methods: Sequence[str]) -> list[Attempt]:
    """One per seed. Empty where the export or the load fails, which takes no shape to see."""
    with ProblemSession(workspace) as session, session.run(cell) as run:
        if run.trials is None:
            return []
        return [{name: shapes_to_failure(METHODS[name], run, seed) for name in methods} for seed in seeds]


def planted_jobs(
    workspace: Workspace, seeds: range, folder: Path
) -> Iterator[tuple[str, bool, Cell, Sequence[int]]]:
    for seed in seeds:
        for spelling, kind, path in write_planted(folder, seed):
            exporters = ["torchscript", "dynamo"] if spelling == "plain" else ["torchscript"]
            for cell in originals(workspace, load_cases([str(path)]).subjects, exporters):
                yield f"planted, {spelling}", kind != "control", cell, [seed]


def summary(found: list[int | None]) -> str:
    counts = [count for count in found if count is not None]
    soon = f" ({statistics.median(counts):g})" if counts else ""
    return f"{len(counts)}{soon}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    faults, controls = collections.defaultdict(list), collections.defaultdict(list)
    # Its own search is not what is counted here, so it is kept short.
    with Workspace(Options(shapes=1, diagnose=False)) as workspace, tempfile.TemporaryDirectory() as folder:
        jobs = list(planted_jobs(workspace, seeds, Path(folder)))

        def run(job: tuple[str, bool, Cell, Sequence[int]]) -> list[Attempt]:
            return attempts(workspace, *job[2:], list(METHODS) if job[1] else ["everyshape"])

        with ThreadPoolExecutor(usable_cores()) as pool:
            for (group, faulty, cell, _), made in zip(jobs, pool.map(run, jobs), strict=True):
                (faults if faulty else controls)[group] += made
                if wrong := sum((attempt["everyshape"] is not None) != faulty for attempt in made):
                    print(
                        "missed" if faulty else "false alarm", cell.key, f"{wrong} of {len(made)}", flush=True
                    )
    rows = [
        [
            group,
            len(made),
            *(summary([attempt[name] for attempt in made]) for name in METHODS),
            f"{sum(a['everyshape'] is not None for a in controls[group])} in {len(controls[group])}",
        ]
        for group, made in faults.items()
    ]
    print("Faults found, and in brackets the median number of shapes until the first failure.")
    print(tabulate(rows, ["set", "faults", *METHODS, "false alarms"], "github"))


if __name__ == "__main__":
    main()
