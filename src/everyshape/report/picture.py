"""The failure region as a picture: which sizes pass and which fail, along one dim or over two."""

import html
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from everyshape.results.result import FailureMap
from everyshape.spec.domain import format_sizes

# The text fits a terminal: a column for each size, and room for the labels.
_COLUMNS = 100
_MOST_XS = 64
_LONGEST_NAME = 14
_UNTRIED = " "


class _Style(NamedTuple):
    """How one kind of outcome is drawn."""

    meaning: str
    fill: str
    ink: str
    # A path in a square of side 16, so that a cell reads without its colour.
    glyph: str


_STYLES = {
    ".": _Style("passes", "#dcf2e3", "#17643a", "M8 8h.01"),
    "x": _Style("wrong answer", "#ffc95c", "#4d3000", "M4 6.3h8M4 9.7h8M9.7 3.5l-3.4 9"),
    "!": _Style("raises", "#c4302b", "#fff", "M8 4v4.5M8 12h.01"),
    "-": _Style("outside the domain", "#eceef1", "#8a929c", "M6 8h4"),
    _UNTRIED: _Style("not tried", "#fff", "#d0d5db", "M2 2h12v12H2z"),
}
# The side of a cell in pixels. The glyphs are drawn for it.
_CELL = 16
# The width of a character of the SVG's monospace font, rounded up.
_CHARACTER = 7.5


def with_example(region: FailureMap, example: Mapping[str, int]) -> FailureMap:
    """The region with the export's sizes on its axes, and with two axes of one length in the order of their names."""
    x, y = region["x"], region["y"]
    marks = {
        (size, label): mark
        for label, row in _rows(region)
        for size, mark in zip(region["xs"], row, strict=False)
    }
    xs = sorted({*region["xs"][:_MOST_XS], *([example[x]] if x in example else [])})
    ys = sorted({*region["ys"], *([example[y]] if y and y in example else [])})
    rows = ["".join(marks.get((size, label), _UNTRIED) for size in xs) for label in [*map(str, ys)] or [""]]
    if y and len(xs) == len(ys) and y < x:
        x, y, xs, ys, rows = y, x, ys, xs, list(map("".join, zip(*rows, strict=True)))
    return FailureMap(x=x, xs=xs, y=y, ys=ys, rows=rows, fixed=region["fixed"])


def region_text(region: FailureMap) -> str:
    """At most 100 columns of plain text, with the largest y on top."""
    xs, rows = region["xs"][:_MOST_XS], _rows(region)
    y_name = _name(region["y"] or "")
    margin = max(len(y_name), *(len(label) for label, _ in rows))
    step = max(1, min(3, (_COLUMNS - margin - 18) // max(len(xs), 1)))
    lines = [y_name.rjust(margin)] if y_name else []
    lines += [f"{label:>{margin}} | {''.join(mark.ljust(step) for mark in row)}" for label, row in rows]
    ticks = dict(_ticks(xs, step))
    axis = "".join(("+" if i in ticks else "-").ljust(step, "-") for i in range(len(xs)))
    numbers = ""
    for index, label in ticks.items():
        numbers = numbers.ljust(index * step) + label
    lines += [f"{'':{margin}} +-{axis} {_name(region['x'])}", f"{'':{margin}}   {numbers}"]
    legend = "   ".join(f"{mark.strip() or 'blank'} {_STYLES[mark].meaning}" for mark in _marks_in(rows))
    notes = textwrap.wrap(_held(region), _COLUMNS)
    return "\n".join(line[:_COLUMNS].rstrip() for line in [*lines, legend, *notes])


def region_svg(region: FailureMap) -> str:
    """A standalone image. Each kind of cell has its own glyph as well as its own colour."""
    xs, rows = region["xs"][:_MOST_XS], _rows(region)
    x_name, y_name = _name(region["x"]), _name(region["y"] or "")
    left = (
        12 + round(_CHARACTER * max(len(y_name), *(len(label) for label, _ in rows))) + (6 if y_name else 0)
    )
    top, bottom = (28 if y_name else 12), len(rows) * _CELL
    parts = [_text(-6, -8, y_name, 'text-anchor="end" font-weight="bold"')] if y_name else []
    for index, (label, row) in enumerate(rows):
        parts += [_text(-6, index * _CELL + 12, label, 'text-anchor="end"')] if label else []
        column = 0
        for mark, run in itertools.groupby(row):
            parts.append(_cells(column, index, length := len(list(run)), mark))
            column += length
    for index, label in _ticks(xs, _CELL / _CHARACTER):
        centre = index * _CELL + _CELL // 2
        parts.append(f'<path d="M{centre} {bottom}v4" stroke="#57606a"/>')
        parts.append(_text(centre, bottom + 16, label, 'text-anchor="middle"'))
    parts.append(_text(len(xs) * _CELL + 8, bottom - 4, x_name, 'font-weight="bold"'))

    right = max(len(xs) * _CELL + 8 + round(_CHARACTER * len(x_name)), 300)
    column, line = 0, len(rows) + 2
    for mark in _marks_in(rows):
        meaning = _STYLES[mark].meaning
        span = 2 + round(_CHARACTER * len(meaning) / _CELL)
        if (column + span) * _CELL > right:
            column, line = 0, line + 1
        parts += [_cells(column, line, 1, mark), _text((column + 1) * _CELL + 5, line * _CELL + 12, meaning)]
        column += span
    height = (line + 1) * _CELL
    for note in textwrap.wrap(_held(region), int(right / _CHARACTER)):
        height += _CELL + 2
        parts.append(_text(0, height - 2, note))

    width, height = left + right + 12, top + height + 12
    title = html.escape(f"Passing and failing sizes of {' and '.join(filter(None, [x_name, y_name]))}")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="monospace" font-size="12" fill="#24292f">'
        f"<title>{title}</title><defs>{''.join(map(_pattern, _marks_in(rows)))}</defs>"
        f'<rect width="{width}" height="{height}" fill="#fff"/>'
        f'<g transform="translate({left} {top})">{"".join(parts)}</g></svg>\n'
    )


def _rows(region: FailureMap) -> list[tuple[str, str]]:
    """Labelled rows from the top down, each with one known mark per size."""
    count = min(len(region["xs"]), _MOST_XS)
    labels = [str(size) for size in region["ys"]] or [""]
    rows = [*region["rows"], *[""] * len(labels)]
    return [
        (label, "".join(mark if mark in _STYLES else _UNTRIED for mark in row[:count].ljust(count)))
        for label, row in zip(labels, rows, strict=False)
    ][::-1]


def _ticks(xs: Sequence[int], characters_per_cell: float) -> Iterator[tuple[int, str]]:
    """Evenly spaced labels that don't touch."""
    room = 1 + max((len(str(size)) for size in xs), default=0)
    every = next(n for n in itertools.count(1) if n * characters_per_cell >= room and n != 3)
    return ((index, str(xs[index])) for index in range(0, len(xs), every))


def _marks_in(rows: Sequence[tuple[str, str]]) -> list[str]:
    return [mark for mark in _STYLES if any(mark in row for _, row in rows)]


def _held(region: FailureMap) -> str:
    """What the axes don't say: the other dims, and any sizes that an axis leaves out."""
    notes = [f"with {_visible(format_sizes(region['fixed']))}"] if region["fixed"] else []
    for name, sizes in [(region["x"], region["xs"]), (region["y"] or "", region["ys"])]:
        if len({b - a for a, b in itertools.pairwise(sizes)}) > 1:
            notes.append(f"{_name(name)} is not to scale")
    return "; ".join(notes)


def _visible(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _name(dim: str) -> str:
    return _visible(dim if len(dim) <= _LONGEST_NAME else dim[: _LONGEST_NAME - len("...")] + "...")


def _pattern_id(mark: str) -> str:
    return "everyshape-" + _STYLES[mark].meaning.replace(" ", "-")


def _pattern(mark: str) -> str:
    kind = _STYLES[mark]
    weight = {".": 3, _UNTRIED: 1}.get(mark, 1.5)
    return (
        f'<pattern id="{_pattern_id(mark)}" width="{_CELL}" height="{_CELL}" patternUnits="userSpaceOnUse">'
        f'<rect x=".5" y=".5" width="15" height="15" rx="2" fill="{kind.fill}"/>'
        f'<path d="{kind.glyph}" fill="none" stroke="{kind.ink}" stroke-width="{weight}" stroke-linecap="round"/>'
        "</pattern>"
    )


def _cells(column: int, row: int, count: int, mark: str) -> str:
    place = f'x="{column * _CELL}" y="{row * _CELL}" width="{count * _CELL}" height="{_CELL}"'
    return f'<rect {place} fill="url(#{_pattern_id(mark)})"/>'


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{html.escape(text)}</text>'
