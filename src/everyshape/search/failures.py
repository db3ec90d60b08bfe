"""When two failures are the same one."""

import re
from typing import NamedTuple

_NODE = re.compile(r"Name:'([^']*)'|\bnode \(([^()]*)\)|with (?:friendly )?name '([^']*)'")
_NUMBERS = re.compile(r"-?\d[\d.]*(?:e[-+]?\d+)?(?:\s*[,x]?\s*-?\d[\d.]*)*|(?<=[\[{(])(?=[\]})])")


class FailureId(NamedTuple):
    """The identity of a failure: its kind, the node or output where it shows, and its message without numbers.

    Shrinking keeps it, and a result has the smallest example of each.
    """

    kind: str
    where: str | None
    gist: str


def identify_error(kind: str, message: str) -> FailureId:
    node = _NODE.search(message)
    return FailureId(kind, node and "".join(filter(None, node.groups())), _NUMBERS.sub("N", message))
