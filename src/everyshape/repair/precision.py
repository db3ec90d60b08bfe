"""Repair a narrow graph: keep the fewest nodes in float32 that make it pass as typed."""

import itertools
import pprint
import time
from collections.abc import Callable, Sequence

from everyshape.diagnose.experiments import Experiments
from everyshape.diagnose.mixing import Mixer, narrow_comparator
from everyshape.engine.sizing import Sizing
from everyshape.events import Notice, Repairing
from everyshape.protocol.errors import LibraryError, WorkerLost
from everyshape.protocol.graph import Kept, WideNode
from everyshape.repair.beyond import guard_for_the_ranges
from everyshape.repair.cost import measure
from everyshape.repair.verifying import cell_of_file, fresh_workspace, verification
from everyshape.results.result import KeptNode, Narrow, Repair
from everyshape.run.searching import CellRun
from everyshape.run.session import ProblemSession
from everyshape.search.lines import Line
from everyshape.search.probe import Probe
from everyshape.sources.user_code import short_name

_MOST_VERIFICATIONS = 6
# Of the time, the share after which no more nodes are made narrow again.
_SHARE_FOR_THE_CHOICE = 0.7
# Each trial runs a few inputs. Beyond the counterexample, those take up to this many multiplications each.
_WORK_FOR_A_TRIAL = 4e9
# Rounding errors grow with sizes, so trials also stretch each dim to the first of these that can be afforded.
_FAR_SIZES = (8192, 2048, 512, 128)
# A node with more weights is made narrow before any other.
_FEW_WEIGHTS = 16
_LINE_WIDTH = 100


def repair_precision(run: CellRun, until: float, keep: Callable[[CellRun], object]) -> Repair | None:
    """None where the graph is not narrow, or is as wrong in float32. `keep` gets the run of the verified graph."""
    if not (run.graph and run.comparisons and run.result.counterexample is not None):
        return None
    with Experiments(run, run.graph, run.comparisons, until) as experiments:
        if (comparator := narrow_comparator(experiments)) is None:
            return None
        try:
            with Mixer(experiments, comparator) as mixer:
                if not mixer.failures(mixer.everything, [experiments.failing]):
                    return _PrecisionRepair(experiments, mixer).run(keep)
        except (LibraryError, WorkerLost) as failure:
            run.graph.workspace.emit(Notice(f"no nodes could be kept in float32: {failure}"))
    return None


def fewest(groups: Sequence[Sequence[str]], is_enough: Callable[[set[str]], bool], until: float) -> set[str]:
    """A set that `is_enough`, from which no member could be taken. Those of the earlier groups are taken first.

    All together must be enough. After `until` it is the smallest so far.
    """
    needed = set(itertools.chain(*groups))

    def take(part: Sequence[str], may_go_whole: bool = True) -> bool:
        if not part or time.monotonic() > until:
            return False
        if may_go_whole and is_enough(needed - set(part)):
            needed.difference_update(part)
            return True
        if len(part) > 1:
            take(part[len(part) // 2 :], not take(part[: len(part) // 2]))
        return False

    for group in groups:
        take(group)
    return needed


class _PrecisionRepair:
    """The inputs that a mixed graph must get right. They grow with each fresh search that refutes one."""

    def __init__(self, experiments: Experiments, mixer: Mixer) -> None:
        self._run, self._graph, self._mixer = experiments.run, experiments.graph, mixer
        self._experiments, self._answers = experiments, [experiments.failing]
        now = time.monotonic()
        self._until = now + (experiments.until - now) * _SHARE_FOR_THE_CHOICE

    def run(self, keep: Callable[[CellRun], object]) -> Repair:
        graph, kept, refuted = self._graph, Kept(), self._run
        for number in range(1, _MOST_VERIFICATIONS + 1):
            self._learn(refuted)
            if (more := self._choose(kept)) == kept:
                break
            kept, path, lines = more, self._experiments.new_path(), _lines(more, self._mixer.has_full)
            weights = self._mixer.worker.service.run_lines(lines, str(path))
            workspace = fresh_workspace(graph, graph.signature.domain, number)
            self._tell(f"verifying at seed {workspace.options.seed}")
            with ProblemSession(workspace) as session, session.run(cell_of_file(self._run, path)) as verified:
                # Rounding errors grow with sizes, and a mixed file gets no guard, so it must hold beyond any range too.
                beyond: list[CellRun] = []
                if verified.result.status == "pass":
                    guard_for_the_ranges(verified, None, beyond.append)
                refuted = next((each for each in beyond if each.result.status == "mismatch"), verified)
                if refuted.result.status == "pass":
                    keep(verified)
                    return self._repaired(verified, kept, lines, weights)
            if not refuted.result.is_finding or time.monotonic() > self._until:
                break
        reason = f"no choice of float32 nodes passed. With {len(kept.nodes)}: {refuted.result.describe()}"
        return Repair(status="none", remedies=[], reason=reason, out_of_time=time.monotonic() > self._until)

    def _learn(self, run: CellRun) -> None:
        """Add the inputs on which a search has failed, and some far ones, as far as float32 gets them right."""
        trials, answers, result = run.trials, self._graph.answers, run.result
        if trials is None or result.counterexample is None:
            return
        failing = Probe.replaying(result.counterexample, result.replay)
        failed = sorted(
            (probe for probe, outcome in trials.outcomes.items() if outcome.failed), key=trials.order
        )
        affordable = [probe for probe in failed if trials.estimate.at(probe.sizes) <= _WORK_FOR_A_TRIAL]
        probes = [failing, *affordable[-1:], failing.resized(trials.signature.example)]
        domain = answers.spec.whole_domain(trials.signature)
        for dim in answers.spec.beyond:
            points = filter(None, map(Line(domain, failing.sizes, dim).from_size, _FAR_SIZES))
            probes += [failing.resized(p) for p in points if trials.estimate.at(p) <= _WORK_FOR_A_TRIAL][:1]
        known = {answer.probe for answer in self._answers}
        new = [answers.at(probe) for probe in dict.fromkeys(probes) if probe not in known]
        new = [answer for answer in new if answer.outputs]
        beyond_repair = self._mixer.failures(self._mixer.everything, new, len(new))
        self._answers += [answer for answer in new if answer not in beyond_repair]

    def _choose(self, before: Kept) -> Kept:
        """What was kept before is given up last, so that the earlier inputs stay right."""
        mixer, interface = self._mixer, self._mixer.everything.interface

        def as_kept(needed: set[str]) -> Kept:
            nodes = tuple(node.name for node in mixer.nodes if f"node {node.name}" in needed)
            return Kept(nodes, tuple(name for name in interface if f"input {name}" in needed))

        def is_enough(needed: set[str]) -> bool:
            self._tell(f"trying {len(needed)} of {len(mixer.nodes)} nodes in float32")
            failed = mixer.failures(as_kept(needed), self._answers)
            # An input that has just shown a fault is the likeliest to show the next.
            self._answers.sort(key=lambda answer: answer not in failed)
            return not failed

        def turn(node: WideNode) -> tuple[bool, bool]:
            return node.name in before.nodes, node.weights <= _FEW_WEIGHTS

        groups = [[f"input {name}" for name in interface]]
        for _, group in itertools.groupby(sorted(mixer.nodes, key=turn), turn):
            groups.append([f"node {node.name}" for node in group])
        return as_kept(fewest(groups, is_enough, self._until))

    def _repaired(self, verified: CellRun, kept: Kept, lines: str, weights: float | None) -> Repair:
        assert verified.graph is not None
        assert verified.far is not None
        nodes = [node for node in self._mixer.nodes if node.name in kept.nodes]
        home = self._run.cell.problem.path
        listed = [
            KeptNode(
                name=node.name,
                operator=place.node,
                file=place.file and short_name(place.file, home),
                line=place.line,
            )
            for node, place in zip(nodes, self._mixer.places(nodes), strict=True)
        ]
        with Sizing(verified.graph, verified.graph.bind(), verified.far.estimate) as sizing:
            products = sizing.graph(verified.graph.signature.example).narrow_share
        words = [f"kept {len(nodes)} of {len(self._mixer.nodes)} nodes in float32"] if nodes else []
        for name in kept.interface:
            side, verb = ("input", "give") if name in self._graph.described.inputs else ("output", "read")
            words.append(
                f"made the {side} {name} float32, which is too narrow otherwise: callers must now {verb} it so"
            )
        return Repair(
            status="repaired",
            remedies=words,
            lines=lines,
            narrow=Narrow(
                kind=self._graph.described.precision, kept=listed, weights=weights, multiplications=products
            ),
            verified=verification(verified),
            cost=measure(self._run, verified),
        )

    def _tell(self, text: str) -> None:
        self._graph.workspace.emit(Repairing(str(self._run.cell.key), text))


def _lines(kept: Kept, has_full: bool) -> str:
    given = "the converted graph" + (", and `full` the float32 one that it was made from" if has_full else "")
    interface = f", interface={list(kept.interface)!r}" if kept.interface else ""
    return "\n".join(
        [
            "from everyshape.precision import keep_float32",
            "",
            f"# `narrow` is {given}, as onnx.load gives it.",
            "nodes = "
            + pprint.pformat(list(kept.nodes), width=_LINE_WIDTH, compact=True).replace("\n", "\n" + " " * 8),
            f"mixed = keep_float32(narrow, {'full' if has_full else None}, nodes{interface})",
        ]
    )
