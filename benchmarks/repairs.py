"""How many findings `fix` repairs with the exporter held fixed, whether sweep.py agrees, and what the repairs cost.

The graphs and results are kept in --keep, and a second run goes on from there.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from modules import FOLDER_HELP, originals, subjects_in

from everyshape.engine.cell import Cell
from everyshape.engine.graphs.files import save_graph
from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.report.repairs import in_short
from everyshape.results.files import read_file, write_json
from everyshape.results.result import Result
from everyshape.run.searching import CellRun
from everyshape.scheduler.runner import Runner


def stem(cell: Cell) -> str:
    return f"{cell.problem.name.replace('/', '-')}-{cell.target.exporter}"


def repair_all(workspace: Workspace, cells: list[Cell], folder: Path) -> list[Result]:
    def keep(run: CellRun) -> None:
        save_graph(workspace, run.graph.path, folder / f"{stem(run.cell)}.onnx")

    def note(cell: Cell, result: Result) -> None:
        write_json(folder / f"{stem(cell)}.json", [result])
        if result.repair:
            print(f"{stem(cell)}: {in_short(result.repair)}", file=sys.stderr, flush=True)

    missing = [cell for cell in cells if not (folder / f"{stem(cell)}.json").exists()]
    Runner(workspace, on_repair=keep).run(missing, note)
    return [read_file(folder / f"{stem(cell)}.json")[0] for cell in cells]


def swept(cells: list[Cell], modules: Path | None, graphs: Path) -> list[dict[str, int]]:
    files = [modules / f"{cell.problem.name}.py" if modules else cell.problem.path for cell in cells]
    pairs = "".join(f"{file}\t{graphs / stem(cell)}.onnx\n" for file, cell in zip(files, cells, strict=True))
    script = [sys.executable, str(Path(__file__).with_name("sweep.py"))]
    lines = subprocess.run(script, input=pairs, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def print_costs(repaired: dict[str, Result]) -> None:
    costs = {name: result.repair["cost"] for name, result in repaired.items()}
    for measure in ("seconds", "bytes"):
        before = f"{measure}_before"
        ratios = {
            n: cost[measure] / cost[before] for n, cost in costs.items() if cost[measure] and cost[before]
        }
        if not ratios:
            continue
        worst = ", ".join(f"{n} {ratios[n]:.2f}" for n in sorted(ratios, key=ratios.get, reverse=True)[:3])
        print(
            f"{measure}: median {statistics.median(ratios.values()):.2f} times in {len(ratios)}; worst {worst}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME")
    parser.add_argument("--folder", type=Path, help=f"in place of the registry: {FOLDER_HELP}")
    parser.add_argument("--keep", type=Path, required=True, metavar="DIR")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    with Workspace(Options(diagnose=False, jobs=arguments.jobs)) as workspace:
        cells = originals(workspace, subjects_in(arguments.folder, arguments.only), ["torchscript", "dynamo"])
        results = repair_all(workspace, cells, arguments.keep)
    findings = [(cell, result) for cell, result in zip(cells, results, strict=True) if result.repair]
    written = [(cell, result) for cell, result in findings if result.repair["status"] != "none"]
    confirmed, sweeps = {}, swept([cell for cell, _ in written], arguments.folder, arguments.keep)
    for (cell, result), counts in zip(written, sweeps, strict=True):
        if result.repair["status"] == "repaired" and counts.keys() <= {
            "right",
            "right beyond",
            "raises beyond",
        }:
            confirmed[stem(cell)] = result
        else:
            print(f"{stem(cell)}: {result.repair['status']}, and the sweep has {counts}")
    guards = {
        name: result.repair["guard"] for name, result in confirmed.items() if result.repair.get("guard")
    }
    print(
        f"{len(guards)} have a guard beyond their ranges:",
        *(f"{n}: {g}" for n, g in guards.items()),
        sep="\n  ",
    )
    print("not written:", *(stem(cell) for cell, result in findings if result.repair["status"] == "none"))
    print(f"{len(confirmed)} of {len(findings)} findings are repaired, and right at every shape of the sweep")
    modules = [{result.case for result in each} for each in (confirmed.values(), [r for _, r in findings])]
    print(
        f"{len(modules[0])} of their {len(modules[1])} modules are repaired under an exporter that they fail under"
    )
    print_costs(confirmed)
    print("Of those with a Loop:")
    print_costs(
        {name: result for name, result in confirmed.items() if "Loop" in str(result.repair["remedies"])}
    )


if __name__ == "__main__":
    main()
