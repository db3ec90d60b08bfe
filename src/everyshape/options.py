"""All that a user can ask for, read and checked once. Flags, pyproject.toml, pytest and Python all build `Options`."""

import ast
import dataclasses
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from everyshape.exporters import EXPORTERS
from everyshape.protocol.example import Script
from everyshape.spec.errors import InputError, hint
from everyshape.spec.quantities import byte_count, seconds, split_commas, whole_number
from everyshape.spec.runtime_names import DEFAULT_RUNTIME, Deployment
from everyshape.stacks.catalog import find_runtime, find_tool, torch_version

DEFAULT_SHAPES = 600
# The options whose flag, and key in pyproject.toml, is in the singular.
FLAG_NAMES = {"inputs": "input", "dims": "dim", "constants": "constant"}
# No ONNX release is near this, so a higher number is a slip.
_HIGHEST_OPSET = 99
# A comma or space that starts the next NAME=, and is not inside brackets.
_NEXT_PAIR = re.compile(r"(?<=\S)[,;\s]+(?=\w(?:[\w.*]|\[(?:\d+|\*)\])*\s*=)(?![^\[(]*[\])])")

# Reads one option from its flag's name and what was given.
_Reader = Callable[[str, Any], Any]


def _each(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple, range)) else [given]


def _as_it_is(flag: str, given: Any) -> Any:
    return given


def _texts(flag: str, given: Any) -> tuple[str, ...]:
    return tuple(map(str, _each(given)))


def _listed(flag: str, given: Any) -> tuple[str, ...]:
    return tuple(split_commas(_texts(flag, given)))


def _names(flag: str, given: Any) -> tuple[str, ...]:
    return tuple(name.lower() for name in _listed(flag, given))


def _number(flag: str, given: Any) -> int:
    return given if type(given) is int else whole_number(str(given), flag)


def _opsets(flag: str, given: Any) -> tuple[int, ...]:
    return tuple(whole_number(text, "an opset") for text in _listed(flag, given))


def _float(flag: str, given: Any) -> float:
    try:
        return float(given)
    except (TypeError, ValueError):
        raise InputError(f"{flag} must be a number, not {given!r}") from None


def _seconds(flag: str, given: Any) -> float:
    return seconds(given)


def _switch(flag: str, given: Any) -> bool:
    if given not in (True, False):
        raise InputError(f"{flag} must be true or false, not {given!r}")
    return bool(given)


def _path(flag: str, given: Any) -> Path:
    return Path(given if isinstance(given, Path) else str(given))


def _paths(flag: str, given: Any) -> tuple[Path, ...]:
    return tuple(_path(flag, each) for each in _each(given))


def _pairs(example: str, read: Callable[[str, str], Any] = _as_it_is) -> _Reader:
    """A reader of a dict, or of words like NAME=VALUE, in which `read` reads each value."""

    def read_pairs(flag: str, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return dict(given)
        pairs: dict[str, str] = {}
        for item in (item for word in _texts(flag, given) for item in _NEXT_PAIR.split(word.strip(",; "))):
            name, equals, value = (part.strip() for part in item.partition("="))
            if not (name and equals and value):
                raise InputError(
                    f"cannot read {flag} {item!r}: write a name, = and a value, like {flag} {example}"
                )
            if pairs.setdefault(name, value) != value:
                raise InputError(f"{flag} gives {name} twice, as {pairs[name]} and {value}: keep one")
        return {name: read(f"{flag} {name}", text) for name, text in pairs.items()}

    return read_pairs


def _literal(flag: str, text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text.lower(), text))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _option(read: _Reader, default: Any = None) -> Any:
    factory = default if callable(default) else lambda: default
    return dataclasses.field(default_factory=factory, metadata={"read": read})


@dataclass(frozen=True)
class Options:
    """The flags of docs/check.md, under the names of their keywords. Making one raises InputError."""

    # A live object, a `Script`, or a name as typed. With `args` or `kwargs`, a live one is exported with `export`.
    model: Any = _option(_as_it_is)
    args: Any = _option(_as_it_is)
    kwargs: Mapping[str, Any] | None = _option(_as_it_is)
    export: Mapping[str, Any] = _option(_as_it_is, dict)
    onnx: Path | None = _option(_path)
    against: Any = _option(_as_it_is)
    map: Mapping[str, str] = _option(_pairs("input.1=image"), dict)
    only: tuple[str, ...] = _option(_texts, ())

    # What the user says of the inputs and outputs. It overrides whatever is inferred.
    inputs: Mapping[str, str] = _option(_pairs("'x=float32[batch,3,h,w]'"), dict)
    dims: Mapping[str, Any] = _option(_pairs("h=4..40"), dict)
    where: tuple[str, ...] = _option(_texts, ())
    example: Mapping[str, int] = _option(_pairs("h=16", _number), dict)
    constants: Mapping[str, Any] = _option(_pairs("use_cache=False", _literal), dict)
    make_inputs: Any = _option(_as_it_is)
    samples: tuple[Path, ...] = _option(_paths, ())
    ignore: tuple[str, ...] = _option(_listed, ())
    ignore_padding: Mapping[str, str] = _option(_pairs("logits=attention_mask"), dict)

    # The targets.
    torch: tuple[str, ...] = _option(_names, ())
    python: tuple[str, ...] = _option(_texts, ())
    exporter: tuple[str, ...] = _option(_names, ())
    opset: tuple[int, ...] = _option(_opsets, ())
    runtime: tuple[str, ...] = _option(_names, ())
    runtime_python: str | None = _option(lambda flag, given: str(given))
    after: tuple[str, ...] = _option(_names, ())
    custom_ops: tuple[Path, ...] = _option(_paths, ())
    matrix: bool = _option(_switch, False)

    # The search. Without `shapes`, their number depends on what the model costs.
    shapes: int | None = _option(_number)
    seed: int = _option(_number, 0)
    values: str = _option(lambda flag, given: str(given).strip().lower(), "ordinary")
    rtol: float | None = _option(_float)
    atol: float | None = _option(_float)
    budget: float | None = _option(_seconds)
    diagnose: bool = _option(_switch, True)
    diagnose_time: float = _option(_seconds, 120.0)
    replay: Mapping[str, int] = _option(_pairs("h=16", _number), dict)
    replay_seed: int | None = _option(_number)
    replay_mask: Mapping[str, str] = _option(_pairs("attention_mask=full+empty"), dict)
    replay_values: Mapping[str, str] = _option(_pairs("x=some:0"), dict)

    # The limits: cells at once, seconds for one step of a worker, and bytes for one worker.
    jobs: int | None = _option(_number)
    timeout: float = _option(_seconds, 300.0)
    memory: int = _option(lambda flag, given: byte_count(given), lambda: psutil.virtual_memory().total // 2)

    save: Path | None = _option(_path)
    reproducers: Path | None = _option(_path)
    verbose: bool = _option(_switch, False)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Options":
        """From values as people write them, under the options' names. None stands for one that was not given."""
        readers = {field.name: field.metadata["read"] for field in dataclasses.fields(cls)}
        known = {name: value for name, value in given.items() if value is not None}
        return cls(**{name: readers[name](flag_of(name), value) for name, value in known.items()})

    def __post_init__(self) -> None:
        if self.values not in ("ordinary", "extreme"):
            raise InputError(f"values must be ordinary or extreme, not {self.values!r}")
        for name in ("shapes", "timeout", "memory", "budget"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}")
        for name in ("seed", "rtol", "atol", "diagnose_time"):
            value = getattr(self, name)
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be 0 or more, not {value}")
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs must be 1 or more, not {self.jobs}")
        self._check_targets()
        object.__setattr__(self, "torch", tuple(torch_version(str(asked)) for asked in self.torch))
        libraries = tuple(library.expanduser().absolute() for library in self.custom_ops)
        object.__setattr__(self, "custom_ops", libraries)
        for library in libraries:
            if not library.is_file():
                raise InputError(
                    f"there is no file {library}: --custom-ops takes the path of a shared library"
                )

    def _check_targets(self) -> None:
        for name in self.exporter:
            if name not in EXPORTERS:
                raise InputError(f"unknown exporter {name!r}: {hint(name, EXPORTERS)}")
        for deployment in self.deployments:
            tools, runtime = [find_tool(name) for name in deployment.after], find_runtime(deployment.runtime)
            if tools and runtime.graph_source != "export":
                raise InputError(f"{runtime.name} makes its own export, so no tool can come before it")
        for opset in self.opset:
            if not 1 <= opset <= _HIGHEST_OPSET:
                raise InputError(f"an opset is a whole number such as 17, not {opset!r}")

    def but(self, **changes: Any) -> "Options":
        return dataclasses.replace(self, **changes)

    @property
    def deployments(self) -> list[Deployment]:
        """What `runtime` and `after` name together, which is the default runtime where they are empty."""
        parsed = [Deployment.parse(text) for text in self.runtime or [DEFAULT_RUNTIME]]
        return [Deployment(each.runtime, (*self.after, *each.after)) for each in parsed]

    @property
    def named_deployments(self) -> list[Deployment]:
        return self.deployments if self.runtime or self.after else []

    @property
    def diagnosis_seconds(self) -> float:
        return self.diagnose_time if self.diagnose else 0.0

    @property
    def has_example_call(self) -> bool:
        return self.args is not None or self.kwargs is not None

    @property
    def brings_its_graph(self) -> bool:
        """Whether the graph to check is the user's own, and not an export of ours."""
        return bool(is_script(self.model) or is_graph(self.model) or self.onnx or self.has_example_call)

    @property
    def has_torch_model(self) -> bool:
        return any(each is not None and not is_graph(each) for each in (self.model, self.against))


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(Options))


def is_graph(model: object) -> bool:
    """Whether it names an ONNX file, or a folder of them."""
    if not isinstance(model, (str, Path)):
        return False
    return str(model).lower().endswith((".onnx", ".ort")) or os.path.isdir(os.path.expanduser(model))  # noqa: PTH111, PTH112


def is_script(model: object) -> bool:
    return isinstance(model, Script) or (isinstance(model, (str, Path)) and str(model).endswith(".py"))


def flag_of(name: str) -> str:
    return "--" + FLAG_NAMES.get(name, name).replace("_", "-")


def command_line(verb: str, model: Any, options: Mapping[str, Any], more: Iterable[str] = ()) -> str:
    """The command that asks for these options, which are under their names. None and empty ones are left out."""
    script = model if isinstance(model, Script) else Script(str(model))
    words = ["everyshape", verb, *(["-m"] if script.is_module else []), script.name]
    for name, given in options.items():
        if isinstance(given, Mapping):
            texts = [f"{key}={_value_text(name, value)}" for key, value in given.items()]
            # Sizes are short, so they share one word.
            given = [",".join(texts)] if texts and name in ("dims", "example", "replay") else texts
        for value in () if given is None else _each(given):
            words += [flag_of(name), str(value)]
    words += more
    return shlex.join([*words, "--", *script.arguments] if script.arguments else words)


def _value_text(name: str, value: Any) -> str:
    if name == "dims" and isinstance(value, (list, tuple)):
        return "..".join("" if end is None else str(end) for end in value)
    return repr(value) if name == "constants" else str(value)
