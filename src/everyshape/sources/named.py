"""A model that is named as `FILE.py:NAME` or `package.module:NAME`."""

from __future__ import annotations

import ast
import functools
import importlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everyshape.sources.backups import BackupPlan, listen
from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.importing import import_file, package_of
from everyshape.sources.user_code import users_code
from everyshape.spec.case import Case
from everyshape.spec.errors import InputError, hint
from everyshape.spec.files import users_path
from everyshape.spec.parsing import parse_expression

_CALLED = re.compile(r"(.+?:\s*[\w.]+)\((.*)\)", re.DOTALL)
_SAVED_MODELS = (".onnx", ".pt", ".pt2", ".pth", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class NamedModel(ModelSource):
    """A class, factory or instance in a user's code, and perhaps a hook for its inputs. Files are absolute.

    `arguments` is the source of a factory's arguments, which are literals. The `backups` are of any files that
    its code writes, as a script without a main guard does when it is imported.
    """

    model: str
    input_hook: str | None = None
    arguments: str = ""
    backups: BackupPlan | None = None

    @classmethod
    def find(cls, model: str, input_hook: str | None = None) -> NamedModel:
        """From names as a user types them. Raises InputError."""
        called = _CALLED.fullmatch(model.strip())
        model, arguments = (called[1], called[2].strip()) if called else (model, "")
        _literals(arguments)
        return cls(locate(model), locate(input_hook) if input_hook else None, arguments)

    @property
    def home(self) -> str:
        return self.model if Path(self.model).is_absolute() else str(Path.cwd())

    def load(self) -> ModelCode:
        if self.backups:
            listen(self.backups)
        model = resolve(self.model)
        if self.arguments:
            if not callable(model) or not (isinstance(model, type) or hasattr(model, "__name__")):
                raise InputError(
                    f"{self.model.rpartition(':')[2]} is no class or function, so it takes no arguments"
                )
            args, kwargs = _literals(self.arguments)
            model = functools.partial(model, *args, **kwargs)
        return ModelCode(model, resolve(self.input_hook) if self.input_hook else None)

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        home, _, name = self.model.rpartition(":")
        model = f"lambda: source.{name}({self.arguments})" if self.arguments else f"source.{name}"
        if not Path(home).is_absolute():
            code = f"sys.path.insert(0, {str(Path.cwd())!r})\nimport {home} as source"
            return StandaloneCode(code, model)
        root, parts = package_of(Path(home))
        module = ".".join(parts).removesuffix(".__init__")
        lines = [
            "import importlib.util\n",
            f"sys.path[:0] = {list(dict.fromkeys([str(root), str(Path(home).parent)]))!r}",
            f"found = importlib.util.spec_from_file_location({module!r}, {home!r})",
            "source = sys.modules[found.name] = importlib.util.module_from_spec(found)",
            "found.loader.exec_module(source)",
        ]
        return StandaloneCode("\n".join(lines), model)


def _literals(arguments: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call = parse_expression(f"f({arguments})")
        if (
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Name)
            and all(k.arg for k in call.keywords)
        ):
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
            return list(map(ast.literal_eval, call.args)), keywords
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"cannot read the arguments ({arguments:.80}): write Python literals, like model.py:Net(64, act='relu')"
    )


def locate(reference: str) -> str:
    """`FILE.py:NAME` with the file made absolute, or `package.module:NAME` as it is."""
    home, colon, name = (part.strip() for part in reference.rpartition(":"))
    home = home.removesuffix(":")
    path = Path(home).expanduser()
    with users_path(path, "read"):
        is_file = path.is_file()
    if Path(home or name).suffix.lower() in _SAVED_MODELS and (not home or is_file):
        raise InputError(
            f"{home or name} is a saved model, and its code is needed: name a function that loads it, "
            "like model.py:load. An ONNX file goes beside that, with --onnx"
        )
    if not colon or not home or not all(part.isidentifier() for part in name.removesuffix("()").split(".")):
        example = f"{reference}:Model" if reference.endswith(".py") else "model.py:Model"
        raise InputError(f"cannot read {reference!r}: name a file and something in it, like {example}")
    if path.suffix != ".py" and all(part.isidentifier() for part in home.split(".")) and not is_file:
        return f"{home}:{name.removesuffix('()')}"
    if not is_file:
        raise InputError(f"there is no file {home}: check the path")
    return f"{path.resolve()}:{name.removesuffix('()')}"


def resolve(reference: str) -> Any:
    home, _, name = reference.rpartition(":")
    if Path(home).is_absolute():
        found: Any = import_file(Path(home))
    else:
        sys.path.insert(0, str(Path.cwd()))
        with users_code(f"importing {home}"):
            try:
                found = importlib.import_module(home)
            except ModuleNotFoundError as error:
                if not f"{home}.".startswith(f"{error.name}."):
                    raise
                raise InputError(
                    f"there is no module {home!r} for {sys.executable}: install it, or name a file as FILE.py:NAME"
                ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            public = [
                known for known in dir(found) if callable(getattr(found, known, None)) and known[0] != "_"
            ]
            raise InputError(f"{Path(home).name} has no {part!r}: {hint(part, public)}")
        found = getattr(found, part)
    return found
