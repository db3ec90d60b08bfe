"""Read the keyword arguments that `check` and `fix` share."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from everyshape.api.job import ExportCall, Job
from everyshape.engine.settings import Settings
from everyshape.infer.draft import Overrides
from everyshape.protocol.example import Script
from everyshape.scheduler.targets import Choice
from everyshape.spec.errors import InputError, hint
from everyshape.spec.quantities import byte_count, seconds, split_commas

# The arguments of torch.onnx.export that `check` passes on. Its own `verbose` is not one.
_EXPORT_OPTIONS = frozenset(
    """
    input_names output_names opset_version dynamo external_data dynamic_shapes dynamic_axes custom_translation_table
    optimize export_params keep_initializers_as_inputs training operator_export_type do_constant_folding
    custom_opsets export_modules_as_functions autograd_inlining fallback
    """.split()  # noqa: SIM905
)


def read_arguments(caller: str, arguments: Mapping[str, Any]) -> tuple[Job, Choice, Settings]:
    """`arguments` has every parameter of `check` by its name. Raises InputError or TypeError."""
    given = SimpleNamespace(**arguments)
    model, inputs, args, export_options = given.model, given.inputs, given.args, given.export_options
    for name in export_options.keys() - _EXPORT_OPTIONS:
        known = [*_EXPORT_OPTIONS, *vars(given)]
        raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}: {hint(name, known)}")
    if inputs is not None and not isinstance(inputs, (Mapping, str)) and args is None:
        args, inputs = inputs, None  # In the place where torch.onnx.export has them.
    if isinstance(model, (str, Path)) and str(model).endswith(".py") and args is not None:
        model, args = Script(str(model), tuple(str(word) for word in _each(args))), None
    if export_options and args is None and given.kwargs is None:
        raise InputError(
            f"{', '.join(export_options)} needs an example to export with: give args= or kwargs="
        )
    choice = Choice(
        _words(given.torch),
        [str(p) for p in _each(given.python)],
        _words(given.exporter),
        _each(given.opset),
        _words(given.runtime),
        after=_words(given.after),
        runtime_python=given.runtime_python and str(given.runtime_python),
    )
    settings = Settings(
        shapes=Settings.shapes if given.shapes is None else given.shapes,
        shapes_are_given=given.shapes is not None,
        custom_ops=tuple(str(Path(path).expanduser().absolute()) for path in _each(given.custom_ops)),
        seed=given.seed,
        values=given.values,
        timeout=seconds(given.timeout),
        rtol=given.rtol,
        atol=given.atol,
        budget=None if given.budget is None else seconds(given.budget),
        diagnose=seconds(given.diagnose_time) if given.diagnose else 0,
        verbose=given.verbose,
    )
    if given.memory is not None:
        settings = dataclasses.replace(settings, memory=byte_count(given.memory))
    overrides = Overrides(
        {} if inputs is None else inputs,
        given.dims or {},
        _each(given.where),
        given.example,
        given.constants or {},
        [str(name) for name in _each(given.ignore)],
        given.ignore_padding or {},
    )
    has_example = args is not None or given.kwargs is not None
    job = Job(
        model,
        overrides,
        given.make_inputs,
        None if given.onnx is None else Path(given.onnx),
        given.against,
        [Path(path) for path in _each(given.samples)],
        given.map or {},
        ExportCall(() if args is None else args, given.kwargs or {}, export_options) if has_example else None,
        _each(given.only),
        None if given.save is None else Path(given.save),
    )
    return job, choice, settings


def _words(given: str | Sequence[str]) -> list[str]:
    return split_commas(str(word).lower() for word in _each(given))


def _each(given: object) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple, range)) else [given]
