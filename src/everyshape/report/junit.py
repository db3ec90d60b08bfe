"""JUnit XML, for CI systems."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from everyshape.report.terminal import detail
from everyshape.results.result import Result

_TAGS = {
    "fail": "failure",
    "mismatch": "failure",
    "invalid": "error",
    "inconclusive": "error",
    "skip": "skipped",
}
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit_xml(results: Sequence[Result]) -> str:
    tags = [_TAGS.get(result.status) for result in results]
    counts = {
        "failures": tags.count("failure"),
        "errors": tags.count("error"),
        "skipped": tags.count("skipped"),
    }
    root = ElementTree.Element("testsuites")
    attributes = {"name": "everyshape", "tests": str(len(results)), **{n: str(c) for n, c in counts.items()}}
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for result, tag in zip(results, tags, strict=True):
        test = ElementTree.SubElement(
            suite, "testcase", classname=result.case, name=f"{result.variant}: {result.target}"
        )
        if tag:
            ElementTree.SubElement(test, tag, message=result.describe()).text = detail(result)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
