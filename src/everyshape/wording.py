"""Small pieces of the messages that several layers write."""

from collections.abc import Sequence

AS_DECLARED = "as declared"
TABLE_ENDS = "where the model's position table ends"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
