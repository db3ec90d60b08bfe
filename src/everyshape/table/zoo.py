"""The zoo's results, arranged once for its page, the site and the terminal."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from everyshape.report import markup
from everyshape.report.repairs import in_short
from everyshape.report.terminal import detail, printable
from everyshape.results.record import Record
from everyshape.results.result import Result
from everyshape.spec.domain import format_sizes
from everyshape.table.answers import SafetyAnswer, answer_of
from everyshape.table.generated import slug
from everyshape.table.phrases import count
from everyshape.zoo.catalog import FAMILY, entry_id, package_of, zoo_entries

ABOUT = (
    "Models of real packages, each exported by its package's own call, or by torch's where the package has none. "
    "`everyshape check` took each script as it is, with no flag. `_weights` lies beside them in `zoo/`."
)


@dataclasses.dataclass(frozen=True)
class ZooGraph:
    """The result of one of an entry's graphs, in words. Backticks mark code."""

    result: Result

    @property
    def name(self) -> str:
        return printable(self.result.case.removeprefix(f"{entry_id(self.result.case)}/"))

    @property
    def extent(self) -> str:
        """How far a pass holds, or when a finding shows."""
        result, shapes = self.result, self.result.shapes or {}
        if result.status == "pass":
            reach = {dim: each["run"] for dim, each in result.reach.items() if each["run"]}
            return f"compared up to `{format_sizes(reach)}`" if reach else "at its one shape"
        if result.counterexample is None or not result.is_finding:
            return ""
        if shapes.get("failed") == shapes.get("run"):
            return "at every shape tried"
        if result.condition:
            return f"when `{result.condition}`"
        return f"such as at `{format_sizes(result.nearest_failure or result.counterexample)}`"

    @property
    def repair(self) -> str:
        if self.result.repair:
            return in_short(self.result.repair)
        return "Not tried" if self.result.is_finding else ""

    @property
    def report(self) -> str:
        """What `check` prints of it, and why `fix` wrote nothing."""
        reason = self.result.repair and self.result.repair.get("reason")
        return detail(self.result) + (printable(f"\n\nNOT REPAIRED  {reason}") if reason else "")


@dataclasses.dataclass(frozen=True)
class ZooModel:
    """An entry of the zoo as it was recorded. `summary` is empty where its script is not at hand."""

    id: str
    summary: str
    graphs: Sequence[ZooGraph]

    @property
    def name(self) -> str:
        return self.id.partition("/")[2]

    @property
    def anchor(self) -> str:
        return slug(self.name.replace("-", "/"))

    @property
    def package(self) -> str:
        """With its version."""
        name = package_of(self.id)
        return f"{name} {self.graphs[0].result.versions.get(name, '')}".strip()

    @property
    def worst(self) -> ZooGraph:
        """The graph that answers for the model."""
        return min(
            self.graphs, key=lambda graph: (not graph.result.is_finding, graph.result.status == "pass")
        )

    @property
    def answer(self) -> SafetyAnswer:
        answer = answer_of(self.worst.result)
        if len(self.graphs) == 1 or answer.status == "pass":
            return answer
        return answer._replace(
            rest=f"{answer.rest} That is `{self.worst.name}`, of {len(self.graphs)} graphs."
        )

    @property
    def script(self) -> str:
        return printable(self.graphs[0].result.script or "")


def read_zoo(record: Path) -> list[ZooModel]:
    """The models in a record folder's zoo, which are none where it has no zoo."""
    summaries = {entry.id: entry.summary for entry in zoo_entries()}
    graphs: dict[str, list[ZooGraph]] = collections.defaultdict(list)
    for result in sorted(Record(record / FAMILY).results(), key=lambda result: result.case):
        graphs[entry_id(result.case)].append(ZooGraph(result))
    return [ZooModel(name, summaries.get(name, ""), own) for name, own in graphs.items()]


def by_package(models: Sequence[ZooModel]) -> dict[str, list[ZooModel]]:
    packages: dict[str, list[ZooModel]] = collections.defaultdict(list)
    for model in models:
        packages[model.package].append(model)
    return dict(packages)


def zoo_totals(models: Sequence[ZooModel]) -> str:
    graphs = [graph for model in models for graph in model.graphs]
    verdicts = collections.Counter(graph.result.verdict for graph in graphs)
    return (
        f"{count(len(models), 'model')} of {count(len(by_package(models)), 'package')} give "
        f"{count(len(graphs), 'graph')}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())}."
    )


def zoo_page(models: Sequence[ZooModel], icons: dict[str, str]) -> Iterator[str]:
    yield from ("# The zoo", f"{ABOUT} {zoo_totals(models)}")
    for package, own in by_package(models).items():
        rows = [
            [
                f"[{markup.text(model.name.partition('-')[2])}](#{model.anchor})",
                markup.text(graph.name) if len(model.graphs) > 1 else "",
                markup.text(graph.result.target.export),
                f"{icons[graph.result.status]} {graph.result.verdict}",
                markup.text(graph.extent.replace("`", "")),
                markup.text(graph.repair),
            ]
            for model in own
            for graph in model.graphs
        ]
        yield f"## {markup.text(package)}"
        yield markup.table(["model", "graph", "export", "verdict", "where", "fix"], rows)
    yield "## Each model"
    for model in models:
        yield from (f"### {markup.text(model.name)}", markup.prose(model.summary))
        yield markup.block(model.script, "python")
        yield markup.block(_reports(model), "text")


def model_text(model: ZooModel) -> str:
    return printable("\n\n".join([f"{model.id}\n  {model.summary}", model.script, _reports(model)]))


def _reports(model: ZooModel) -> str:
    return "\n\n".join(f"{graph.name}\n{graph.report}" for graph in model.graphs)
