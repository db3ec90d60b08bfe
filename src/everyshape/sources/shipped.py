"""The folders that ship with everyshape."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries `atlas/`, `cases/`, `reports/` and `zoo/` inside the package; a checkout has them at its top.
_TOP = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parents[1]
ATLAS = _TOP / "atlas"
CASES = _TOP / "cases"
REPORTS = _TOP / "reports"
ZOO = _TOP / "zoo"
