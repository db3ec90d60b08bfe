"""Hold each diagnosed condition to the full truth table: every shape of the domain, with inputs of another seed."""

import argparse
from pathlib import Path

from modules import FOLDER_HELP, originals, subjects_in

from everyshape.diagnose.diagnosis import diagnose
from everyshape.engine.cell import Cell
from everyshape.engine.settings import Settings
from everyshape.engine.subject_session import SubjectSession
from everyshape.engine.workspace import Workspace
from everyshape.search.probe import Probe
from everyshape.spec.expression import Expression

MOST_SHAPES = 5000
OTHER_SEED = 20_000_003


def measure(workspace: Workspace, cell: Cell) -> str | None:
    """Whether the condition is right, wrong or absent; None unless some shapes fail and some pass."""
    points = cell.subject.case.signature.domain.points(MOST_SHAPES)
    if points is None:
        return None
    with SubjectSession(workspace) as session, session.run(cell) as run:
        if not run.result.is_finding or run.trials is None:
            return None
        result = diagnose(run).result
        run.trials.deadline = None
        outcomes = list(run.trials.each([Probe.at(point, OTHER_SEED) for point in points]))
    table = [(p, o.failed) for p, o in zip(points, outcomes, strict=True) if o.failed or o.kind == "pass"]
    condition = result.condition and Expression(result.condition)
    wrong = bool(condition) and any(condition.holds(point) != failed for point, failed in table)
    if all(failed for _, failed in table) and not wrong:
        return None
    verdict = "wrong" if wrong else "right" if condition else "absent"
    blame = " ".join(str(part) for part in (result.blame or {}).values() if part)
    reasons = [note for note in result.notes if note.startswith("no ")]
    print(
        verdict,
        cell.subject.id,
        cell.target.exporter,
        result.condition,
        blame,
        *reasons,
        sep="\t",
        flush=True,
    )
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="cases or modules (default: all)")
    parser.add_argument("--folder", type=Path, help=f"{FOLDER_HELP} (default: the registry)")
    arguments = parser.parse_args()
    with Workspace(Settings(diagnose=120)) as workspace:
        cells = originals(workspace, subjects_in(arguments.folder, arguments.only), ["torchscript", "dynamo"])
        verdicts = [verdict for cell in cells if (verdict := measure(workspace, cell))]
    counts = ", ".join(f"{verdicts.count(word)} {word}" for word in ("right", "wrong", "absent"))
    print(f"{len(verdicts)} shape-dependent findings: {counts}")


if __name__ == "__main__":
    main()
