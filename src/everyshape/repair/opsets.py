"""The opset of a repair. No remedy helps a graph whose opset the runtime refuses, so that is settled first."""

from everyshape.run.searching import CellRun

# dynamo's lowest, below which it has to convert the graph; and the lowest that remedies are made for.
_MODEST_OPSET, _LOWEST_OPSET = 18, 11


class OpsetRefused(Exception):
    """The runtime does not load the opset that was asked for."""


def loadable_opset(run: CellRun, asked: int | None) -> int | None:
    """The opset that was `asked` for, else None for the graph's own, else a lower one. Raises OpsetRefused."""
    assert run.graph is not None
    workspace, runtime, wanted = run.graph.workspace, run.cell.runtime, asked or run.graph.opset
    is_onnxruntime = runtime.shows_values or runtime.version
    if not (wanted and is_onnxruntime and run.result.stage == "load"):
        return asked
    # The finding's own message may be of something else that the runtime met first.
    opsets = [wanted, *range(min(wanted - 1, _MODEST_OPSET), _LOWEST_OPSET - 1, -1)]
    loadable = next((opset for opset in opsets if workspace.loads_opset(runtime, opset)), wanted)
    if asked and loadable != asked:
        raise OpsetRefused(f"{runtime.name} does not load opset {asked}: give --opset {loadable}")
    return asked if loadable == wanted else loadable
