"""Names of outputs, such as `0`, `logits`, `aux.loss` and `hidden_states[3]`."""

from __future__ import annotations


def is_within(name: str, container: str) -> bool:
    """Whether the output `name` is `container` itself, or something inside it."""
    return name == container or name.startswith((f"{container}.", f"{container}["))


def output_label(name: str) -> str:
    return f"output {name}" if name[:1].isdigit() else f"output {name!r}"
