"""Give the inputs and outputs their names once the graph is finished."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.rename import Rename


class NameLast(Remedy):
    """dynamo names inner values after their operators, and lets an output such as `embedding` take the same name."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        sides = {side: list(call.options.get(side) or ()) for side in ("input_names", "output_names")}
        stand_ins = {name: f"everyshape_{name}" for names in sides.values() for name in names}
        options: dict[str, object] = {
            side: [stand_ins[n] for n in names] or None for side, names in sides.items()
        }
        if axes := call.options.get("dynamic_axes"):
            options["dynamic_axes"] = {stand_ins.get(name, name): each for name, each in axes.items()}
        graph = proceed(call.with_options(**options))
        Rename({stand_in: name for name, stand_in in stand_ins.items()}).patch(graph)
        return graph
