"""What everyshape relies on in pytest-xdist beyond its public API."""

from collections.abc import Callable
from typing import Any

from xdist.scheduler import LoadScheduling  # type: ignore[import-untyped]


class KeepGroupsWhole(LoadScheduling):  # type: ignore[misc]
    """xdist's usual scheduler, except that it never parts neighbours for which `group_of` gives the same."""

    def __init__(self, config: Any, log: Any, group_of: Callable[[str], object]) -> None:
        super().__init__(config, log)
        self._group_of = group_of

    def _send_tests(self, node: Any, num: int) -> None:
        def group(position: int) -> object:
            return self._group_of(self.collection[self.pending[position]])

        last = group(num - 1) if 0 < num < len(self.pending) else None
        while last and num < len(self.pending) and group(num) == last:
            num += 1
        super()._send_tests(node, num)
