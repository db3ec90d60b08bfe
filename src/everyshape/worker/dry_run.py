"""The worker that runs a model on fake tensors, which have shapes and no values.

It has a copy of the model to itself, since a cache that kept a fake tensor would spoil the reference.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any
from unittest import mock

import torch

from everyshape.internals import fake_tensors
from everyshape.internals.torch import Operator, expression_of, intercepting
from everyshape.protocol.dry_run import MOST_KNOWN_ELEMENTS, Blank, DryInputs, DryRun, SizeTest
from everyshape.protocol.place import Place
from everyshape.protocol.tensor import Tensors
from everyshape.sources.base import ModelSpec
from everyshape.sources.user_code import is_model_code
from everyshape.worker import operators
from everyshape.worker.branches import symbolic_sizes
from everyshape.worker.errors import root_cause
from everyshape.worker.model import BuiltModel
from everyshape.worker.spelling import spell
from everyshape.worker.state import InitialState, StateLost
from everyshape.worker.survey import WorkCounter
from everyshape.worker.trees import to_torch

# A loop over a dim would go on for hours at a far size. A run ends once it has so many times the operators of the
# example, and so many more: by then the loop has shown.
_TIMES_THE_EXAMPLE, _SPARE_OPERATORS = 2, 200
# The first run, and the lines of Python in any, have limits of their own. Each stands for about ten seconds.
_MOST_OPERATORS, _MOST_LINES = 30_000, 5_000_000
# A symbolic run ends after this many calls in Python, in about two seconds. Its operators slow down as their sizes get
# longer, and later layers mostly repeat the tests of the earlier ones.
_MOST_SYMBOLIC_CALLS = 2_000_000
_MOST_TESTS = 64
# A loop over a tensor first cuts it into its pieces, of which so many take about a second to fake.
_MOST_PIECES = 3000
# These give a tensor like their operand. torch works that out by way of many other operators, in most of a run's time.
_SAME_FORM = ("relu", "leaky_relu", "hardswish", "hardsigmoid", "hardtanh", "silu", "gelu")
_BATCH_NORMS = ("native_batch_norm", "native_batch_norm_legit_no_training")
_NOTHING = torch.empty(0)

_Line = tuple[str, int]
# One call of an operator: its name, the model's line, and how often that line has called it.
_Call = tuple[str, _Line, int]


class _Enough(BaseException):
    """Ends a run early. It is no Exception, so that the model cannot catch it."""


class _NeedsExample(_Enough):
    """An operator depends on data."""


class Service:
    """A copy of the model, which is given fake tensors."""

    @staticmethod
    def warm_up() -> None:
        """Make the lazy imports of fake tensors, which take two seconds."""
        if fake_tensors.has_fake_tensors():
            fake_tensors.import_ahead()

    def open(self, model: ModelSpec, threads: int) -> bool:
        """Build the model, and say whether this torch has fake tensors."""
        if not fake_tensors.has_fake_tensors():
            return False
        torch.set_num_threads(threads)
        self._model = BuiltModel(model)
        self._state = InitialState(self._model.module)
        self._mode, self._most_operators = fake_tensors.fake_mode(), 0
        self._example_results: dict[_Call, Any] | None = None
        return True

    def learn_example(self, inputs: Tensors) -> None:
        """Run the example for real. Whatever depends on data is then taken to come out as it did there."""
        lines = _Lines()
        recorder = _Recorder(lines)
        self._call(self._model.leaves(inputs), lines, recorder)
        self._example_results = recorder.results

    def dry_run(self, inputs: DryInputs, most_known: int) -> DryRun:
        """Tensors of up to `most_known` elements keep any values. The first run must be at the example."""
        lines = _Lines()
        faker = _Faker(
            self._mode, lines, self._example_results, self._most_operators or _MOST_OPERATORS, most_known
        )
        leaves = [
            faker.blank(each.dtype, each.shape) if isinstance(each, Blank) else to_torch(each)
            for each in (inputs[name] for name in self._model.names)
        ]
        outputs, error = self._call(leaves, lines, faker)
        if isinstance(error, _NeedsExample):
            return DryRun(needs_example=True)
        self._most_operators = self._most_operators or _TIMES_THE_EXAMPLE * faker.count + _SPARE_OPERATORS
        shapes = {name: tuple(leaf.shape) for name, leaf in outputs.items() if _is_plain_tensor(leaf)}
        has_raised = isinstance(error, Exception)
        return DryRun(
            path={Place.at(line): count for line, count in lines.counts.items()},
            shapes={} if faker.took_a_shape else shapes,
            work=faker.counter.work,
            largest=faker.counter.largest,
            is_whole=error is None,
            error=root_cause(error) if error and has_raised else None,
            is_refusal=has_raised and not faker.has_raised and _is_raised_by_the_model(error),
            ends_a_table=faker.ends_a_table,
        )

    def find_tests(self, sizes: dict[str, int]) -> list[SizeTest] | None:
        """The tests on sizes that the model makes in a symbolic run at these. None where that run fails."""
        signature, lines = self._model.signature, _Lines()
        tests: dict[str, SizeTest] = {}
        numbers = self._model.example_call.numbers if self._model.example_call else {}
        try:
            environment, symbols = fake_tensors.symbolic_sizes_at(
                {name: sizes[name] for name in signature.domain.dynamic}
            )
            mode = fake_tensors.fake_mode(environment)
            faker = _Faker(mode, lines, self._example_results or {}, _MOST_OPERATORS, MOST_KNOWN_ELEMENTS)
            leaves = [
                faker.blank(tensor.dtype, [axis.evaluate({**sizes, **symbols}) for axis in tensor.shape])
                if name not in numbers
                else torch.tensor(numbers[name])
                for name, tensor in signature.inputs.items()
            ]
        except Exception:
            return None  # These are torch's internals, and differ by version.
        with symbolic_sizes(self._model.module), _noting_tests(tests), fake_tensors.taking_symbols():
            _, error = self._call(leaves, lines, faker)
        return None if isinstance(error, Exception) and not tests else list(tests.values())[:_MOST_TESTS]

    def _call(
        self, leaves: Sequence[torch.Tensor], lines: _Lines, handler: Any
    ) -> tuple[Mapping[str, Any], BaseException | None]:
        """The outputs, or why there are none. Any error may be one of fake tensors, so none is a verdict."""
        try:
            with self._model.inference(), intercepting(handler), lines.counting():
                returned = self._model.call(leaves)
            return self._model.outputs(returned), None
        except (Exception, SystemExit, _Enough) as error:
            return {}, error
        finally:
            with contextlib.suppress(StateLost):
                self._state.restore()


class _Lines:
    """Counts how often each line of the model's own code runs."""

    def __init__(self) -> None:
        self.counts: collections.Counter[_Line] = collections.Counter()
        self.calls, self._is_paused = 0, False
        self._latest: _Line = ("", 0)
        self._total = 0
        self._calls: collections.Counter[tuple[str, _Line]] = collections.Counter()

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(previous)

    @contextlib.contextmanager
    def paused(self, counts_calls: bool) -> Iterator[None]:
        """A block in which torch works. Counting its calls slows it down."""
        self._is_paused, tracer = True, sys.gettrace()
        sys.settrace(tracer if counts_calls else None)
        try:
            yield
        finally:
            sys.settrace(tracer)
            self._is_paused = False

    def name_call(self, operator: Operator) -> _Call:
        """A name for this call of an operator, which stands for the same call at other sizes."""
        self._calls[operator.name, self._latest] += 1
        return operator.name, self._latest, self._calls[operator.name, self._latest]

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        self.calls += 1
        file = frame.f_code.co_filename
        # Python generates the methods of named tuples and dataclasses, ours among them, under that name.
        return self._on_line if not self._is_paused and file != "<string>" and is_model_code(file) else None

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._latest = frame.f_code.co_filename, frame.f_lineno
            self.counts[self._latest] += 1
            self._total += 1
            if self._total > _MOST_LINES:
                raise _Enough
        return self._on_line


class _Recorder:
    """Intercepts the operators of a real run, and keeps each number, and the form of each tensor, that they give."""

    def __init__(self, lines: _Lines) -> None:
        self.results: dict[_Call, Any] = {}
        self._lines = lines

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        name, line, count = self._lines.name_call(operator)
        with self._lines.paused(counts_calls=False):
            result = operator.function(*arguments, **keywords)
        # Count 0 has the latest, for a loop that runs longer at another size.
        self.results[name, line, count] = self.results[name, line, 0] = _without_values(result)
        return result


class _Faker:
    """Intercepts operators, and makes their results fake. Those of real operands stay real up to `most_known` elements.

    Where a result depends on data it takes the one in `example`, and `took_a_shape` says whether a shape may follow.
    """

    def __init__(
        self, mode: Any, lines: _Lines, example: Mapping[_Call, Any] | None, most: int, most_known: int
    ) -> None:
        self.counter, self.count = WorkCounter(), 0
        self.took_a_shape = self.ends_a_table = self.has_raised = False
        self._mode, self._lines, self._example, self._most, self._most_known = (
            mode,
            lines,
            example,
            most,
            most_known,
        )

    def blank(self, dtype: str, shape: Sequence[Any]) -> torch.Tensor:
        with self._mode:
            return torch.empty(list(shape), dtype=getattr(torch, dtype))

    def __call__(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if operator.is_query:
            return operator.function(*arguments, **keywords)
        self.count += 1
        is_symbolic = self._mode.shape_env is not None
        if self.count > self._most or (is_symbolic and self._lines.calls > _MOST_SYMBOLIC_CALLS):
            raise _Enough
        if not is_symbolic and _pieces(operator, arguments) > _MOST_PIECES:
            raise _Enough
        try:
            with self._lines.paused(counts_calls=is_symbolic):
                result = self._result(operator, arguments, keywords)
        except Exception:
            self.has_raised = True
            raise
        if not is_symbolic:
            self.counter.add(operator, arguments, result)
        return result

    def _result(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        call, operands = self._lines.name_call(operator), operators.tensors_in([arguments, keywords])
        is_real = not any(map(fake_tensors.is_fake, operands)) and not _has_symbols([arguments, keywords])
        # A view costs nothing, and what depends on data has no fake result.
        if is_real and (
            operator.is_view
            or (fake_tensors.depends_on_data(operator.function) and self._are_small(operands[-1:]))
        ):
            return operator.function(*arguments, **keywords)
        if (
            (operator.name in _SAME_FORM or operator.name in _BATCH_NORMS)
            and not is_real
            and fake_tensors.is_fake(arguments[0])
        ):
            return self._like_its_operand(operator, arguments[0])
        self._check_table(operator, arguments)
        try:
            with self._mode:
                result = operator.function(*arguments, **keywords)
        except Exception as error:
            if not fake_tensors.needs_values(error):
                raise
            return self._as_in_the_example(call)
        is_worth_computing = is_real and not operators.is_product(operator.name)
        if is_worth_computing and self._are_small([*operators.tensors_in(result), *operands[-1:]]):
            return operator.function(*arguments, **keywords)
        return result

    def _like_its_operand(self, operator: Operator, operand: torch.Tensor) -> Any:
        with self._mode:
            result = operand if operator.writes else torch.empty_like(operand)
        # A batch norm also gives its statistics, which only a gradient reads.
        return (result, _NOTHING, _NOTHING) if operator.name in _BATCH_NORMS else result

    def _are_small(self, tensors: Sequence[torch.Tensor]) -> bool:
        return all(tensor.numel() <= self._most_known for tensor in tensors)

    def _check_table(self, operator: Operator, arguments: Sequence[Any]) -> None:
        """A fake lookup takes any index."""
        if operator.name == "embedding" and not fake_tensors.is_fake(arguments[1]):
            table, index = arguments[:2]
            if index.numel() and self._are_small([index]) and int(index.max()) >= len(table):
                self.ends_a_table = True
                raise IndexError("index out of range in self")

    def _as_in_the_example(self, call: _Call) -> Any:
        if self._example is None:
            raise _NeedsExample
        known = self._example.get(call, self._example.get((*call[:2], 0)))
        if known is None:
            raise _Enough
        self.took_a_shape |= not isinstance(known, bool)
        return self._with_blanks(known)

    def _with_blanks(self, known: Any) -> Any:
        if isinstance(known, Blank):
            return self.blank(*known)
        return type(known)(map(self._with_blanks, known)) if isinstance(known, (tuple, list)) else known


def _without_values(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return Blank(str(result.dtype).removeprefix("torch."), tuple(result.shape))
    return type(result)(map(_without_values, result)) if isinstance(result, (tuple, list)) else result


def _pieces(operator: Operator, arguments: Sequence[Any]) -> int:
    """How many tensors an operator gives, about."""
    if operator.name not in ("unbind", "split"):
        return 1
    size, dim = (1, *arguments[1:], 0)[:2] if operator.name == "unbind" else (*arguments[1:], 0)[:2]
    return int(arguments[0].shape[dim] // max(size, 1)) if isinstance(size, int) else 1


def _has_symbols(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return any(map(_has_symbols, value.values() if isinstance(value, dict) else value))
    return isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool))


def _is_plain_tensor(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor) and not leaf.is_complex()


def _is_raised_by_the_model(error: Any) -> bool:
    """Whether the innermost frame is the model's, and is a `raise` or an `assert`."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return is_model_code(last.filename) and (last.line or "").startswith(("raise", "assert"))


@contextlib.contextmanager
def _noting_tests(tests: dict[str, SizeTest]) -> Iterator[None]:
    """A block in which each symbolic condition that the model's own code decides is added to `tests`."""

    def watched(kind: type, as_condition: Any) -> Any:
        truth = kind.__bool__  # type: ignore[attr-defined]

        def decide(value: Any) -> bool:
            taken, caller = bool(truth(value)), sys._getframe(1)
            if is_model_code(caller.f_code.co_filename) and (
                text := spell(expression_of(as_condition(value)))
            ):
                condition = text if taken else f"not {text}"
                tests.setdefault(
                    condition, SizeTest(condition, Place.at((caller.f_code.co_filename, caller.f_lineno)))
                )
            return taken

        return mock.patch.object(kind, "__bool__", decide)

    with watched(torch.SymBool, lambda test: test), watched(torch.SymInt, lambda size: size != 0):
        yield
