"""A merged decoder joins a first step and a step with a cache under one If. Each side is checked by itself."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from everyshape.engine.graphs.files import copy_graph
from everyshape.engine.workspace import Workspace
from everyshape.graph_sources import SideOf
from everyshape.protocol.graph import OPTIMUMS_SWITCH, Artifact

_Key = TypeVar("_Key")


class MergedFile(NamedTuple):
    """A graph that has a switch."""

    workspace: Workspace
    path: Path
    artifact: Artifact

    def value_for(self, has_cache: bool) -> bool:
        switch = self.artifact.switch
        assert switch is not None
        is_true = switch.name == OPTIMUMS_SWITCH or len(switch.sides[1].reads) >= len(switch.sides[0].reads)
        return is_true == has_cache

    def side_of(self, has_cache: bool) -> SideOf:
        assert self.artifact.switch is not None
        return SideOf(self.path, self.artifact.switch.name, self.value_for(has_cache))

    def reads(self, has_cache: bool) -> frozenset[str]:
        assert self.artifact.switch is not None
        return self.artifact.switch.sides[self.value_for(has_cache)].reads

    def side(self, has_cache: bool, inputs: Collection[str]) -> Path:
        """A copy that runs one side, and takes only these inputs."""
        assert self.artifact.switch is not None
        path = copy_graph(self.path, self.artifact, self.workspace.new_folder())
        self.workspace.graphs.take_side(
            str(path), self.artifact.switch, self.value_for(has_cache), list(inputs)
        )
        return path

    def parts_among(self, graphs: Mapping[_Key, Artifact]) -> dict[bool, _Key]:
        """The graphs that it joins, by whether each has a cache. There are none unless both are there."""
        own = self.artifact
        fitting = [
            key
            for key, graph in graphs.items()
            if graph.inputs.keys() < own.inputs.keys() and not set(graph.outputs).isdisjoint(own.outputs)
            if graph.switch is None
        ]

        def remoteness(key: _Key) -> tuple[bool, int]:
            """A folder may hold several variants, such as `_int8` and `_q4`, whose names end alike."""
            words = (set(re.split(r"[\W_]", Path(path).stem)) for path in (graphs[key].path, self.path))
            return graphs[key].precision != own.precision, len(set.symmetric_difference(*words))

        fitting.sort(key=remoteness)
        counts = {key: len(graphs[key].inputs) for key in fitting}
        if len(set(counts.values())) < 2:
            return {}
        return {False: min(counts, key=counts.__getitem__), True: max(counts, key=counts.__getitem__)}
