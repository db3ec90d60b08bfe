"""What is known of the cells that Ctrl-C has cut short."""

import dataclasses
from collections.abc import Sequence

from everyshape.engine.cell import Cell
from everyshape.engine.cell_search import CellRun
from everyshape.engine.verdict import count_shapes
from everyshape.results.result import Result

NOT_BEGUN = "interrupted before any shape was compared"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with every result so far. Those that are not final are marked `unfinished`."""

    def __init__(self, outcomes: Sequence[tuple[Cell | None, Result]]) -> None:
        super().__init__()
        self.outcomes = list(outcomes)


def unfinished_result(cell: Cell, run: CellRun | None) -> Result:
    if run and run.has_verdict:
        if not run.result.is_finding:
            return run.result
        notes = [*run.result.notes, "interrupted after the search, so the diagnosis may be missing"]
        return dataclasses.replace(run.result, notes=notes, unfinished=True)
    if not (run and run.trials and run.judge and run.trials.outcomes):
        return cell.result("inconclusive", message=NOT_BEGUN, unfinished=True)
    trials, shapes = run.trials, count_shapes(run.trials.by_shape())
    failing = [probe for probe, outcome in trials.outcomes.items() if outcome.failed]
    if not failing:
        message = "interrupted before the search had ended; nothing had failed"
        return cell.result("inconclusive", message=message, shapes=shapes, unfinished=True)
    probe = min(failing, key=lambda probe: trials.signature.order(probe.sizes))
    outcome, passing = trials.outcomes[probe], trials.passing_near(probe)
    known = {
        "counterexample": probe.sizes,
        "replay": probe.contents(),
        "nearest_pass": passing[0].sizes if passing else None,
        "shapes": shapes,
        "unfinished": True,
        "notes": ["interrupted before the search had ended, so a smaller failing shape may exist"],
    }
    if outcome.kind != "mismatch":
        return cell.result("fail", stage="run", message=outcome.message, **known)
    if run.judge.has_hurried:
        message = f"interrupted before this was told from rounding: {outcome.message}"
        return cell.result("inconclusive", message=message, **known)
    return cell.result("mismatch", message=outcome.message, **known)
