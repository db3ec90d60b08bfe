"""Whether two error messages are the same error, whatever the model, its sizes and the machine."""

import itertools
import re
from collections.abc import Collection, Iterator

# Colour codes, also as they look after a trip through a log viewer or `repr`.
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[|\ufffd|\u241b)?\[[0-9;]{1,12}m|\x1b\[m|\\n")
_KIND = re.compile(r"^\W*(?:E\s+)?(?:[\w.]+\.)?[A-Z]\w*: ")
# onnxruntime's preamble, as it raises it and as results shorten it.
_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running |Error in (?=\w+ node)"
)
# What an error is about counts even in quotes or brackets: an operator, or else a function or a class.
_OPERATOR = re.compile(
    r"""\b(?:aten|prims?|onnx)(?:::|\.)(\w+)
    | \b(?:Op|operator|Optype)\ ?\((\w+)\)
    | \boperator\ (?:::)?(\w+)(?=,|\ to\ ONNX)
    | \b([A-Z]\w+)\ node\b
    | (?:<function|\btranslating)\ (\w+)
    | <class\ '(?:\w+\.)*(\w+)""",
    re.VERBOSE,
)
_TOKEN = re.compile(r"(?<![\w.-])[\w.-]*/[\w./-]*|[^\W\d]\w*(?:'[a-z]{1,2}\b)?|\d\w*|[^\w\s]")
# A number marks a size, a symbol or a node's name, but not in conv2d or col2im.
_STEADY = re.compile(r"[^\W\d]+(?:\d[a-z][a-z_]*|'[a-z]+)?")
_QUOTED = re.compile(r"""(?<!\w)(['"`]).*?\1(?!\w)""")
# The room between two phrases for names, shapes and the signature of a C++ function, in characters.
_GAP = 600
_LEAST_WORDS = 3


class PastedText:
    """What a user has: a few words, an error, or a whole log."""

    def __init__(self, text: str) -> None:
        self.text = " ".join(_COLOUR.sub(" ", text).split())
        tokens = _tokens(self.text)
        words = [token for token in tokens if _STEADY.fullmatch(token)]
        self.words = _spaced(words)
        self.operators = _operators(self.text)
        self.pairs = set(itertools.pairwise(words))
        self._names = _spaced(re.findall(r"[^\W_]+", self.text.lower()))
        last_line = _COLOUR.sub(" ", text).strip().rpartition("\n")[2]
        self.fragments = [Wording(part.strip("\"'`“” ")[-2000:]) for part in {self.text, last_line}]

    def mentions(self, name: str) -> bool:
        """Anywhere, paths included."""
        return _spaced(re.findall(r"[^\W_]+", name.lower())) in self._names


class Wording:
    """A message as its phrases: what is left between numbers, paths, quotes, brackets and `own_names`."""

    def __init__(self, message: str, own_names: Collection[str] = ()) -> None:
        self._message = message
        body = _PREAMBLE.sub("", _KIND.sub("", message, count=1))
        body = re.sub(r"\w+\.\.\.$", "", body) if len(body) > 200 else body
        self.operators = _operators(body)
        self.has_sizes = bool(re.search(r"\b\d", _QUOTED.sub("", body)))
        words = list(_steady_words(body, self.operators))
        self._words = list(filter(None, words))
        runs = itertools.groupby(words, lambda word: bool(word) and word not in own_names)
        self._phrases = [list(run) for is_phrase, run in runs if is_phrase]

    def is_in(self, paste: PastedText) -> bool:
        """Every phrase, in order. One other word, such as the operator, makes it another error."""
        if sum(map(len, self._phrases)) < _LEAST_WORDS:
            return ": " in self._message and self._message in paste.text
        first, *rest = map(_spaced, self._phrases)
        if not (self.operators <= paste.operators and all(phrase in paste.words for phrase in rest)):
            return False
        starts = (found.end() - 1 for found in re.finditer(re.escape(first), paste.words))
        return any(_follow(rest, paste.words, start) for start in starts)

    def holds(self, paste: PastedText) -> bool:
        """Whether the paste is a telling part of this message."""
        return any(
            sum(len(word) > 3 for word in part._words) >= 2
            and part.operators <= self.operators
            and _spaced(part._words) in _spaced(self._words)
            for part in paste.fragments
        )

    def likeness(self, paste: PastedText) -> float:
        """The share of its pairs of neighbouring words that the paste has too."""
        pairs = {pair for phrase in self._phrases for pair in itertools.pairwise(phrase)}
        return len(pairs & paste.pairs) / len(pairs) if len(pairs) >= _LEAST_WORDS else 0.0


def _tokens(text: str) -> list[str]:
    """Old torch versions name an operator without its namespace."""
    return _TOKEN.findall(text.lower().replace("aten::", ""))


def _operators(text: str) -> set[str]:
    """Not onnx::Gather_12, which is how the TorchScript exporter names a value."""
    names = {"".join(groups).lower() for groups in _OPERATOR.findall(text)}
    return {name for name in names if not re.search(r"_\d+$", name)}


def _steady_words(body: str, operators: Collection[str]) -> Iterator[str]:
    """Lower-case words, with an empty one wherever another model's message may differ."""
    depth = 0
    for token in _tokens(_QUOTED.sub(r"(\g<0>)", body)):
        depth = max(0, depth + (token in "([{<") - (token in ")]}>"))
        yield token if _STEADY.fullmatch(token) and (token in operators or not depth) else ""


def _follow(phrases: list[str], words: str, position: int) -> bool:
    for phrase in phrases:
        position = words.find(phrase, position, position + _GAP + len(phrase))
        if position < 0:
            return False
        position += len(phrase) - 1
    return True


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "
