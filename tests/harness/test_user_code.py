"""Telling a user's files from Python's own."""

import functools
import importlib.util
import json
import ntpath
import sys
import sysconfig
import types
from pathlib import PureWindowsPath

import pytest


def user_code_under(monkeypatch, base, environment):
    """A fresh copy of the module, as a Python that is installed in these folders loads it."""
    sysconfig.get_config_vars()  # Read once, and from the real prefixes.
    for name in ("prefix", "exec_prefix"):
        monkeypatch.setattr(sys, name, environment)
        monkeypatch.setattr(sys, f"base_{name}", base)
    spec = importlib.util.find_spec("everyshape.sources.user_code")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", functools.partial(sysconfig.get_path, scheme="nt"))
    module = user_code_under(monkeypatch, r"C:\Python311", r"D:\app\.venv")
    module.Path, module.os = PureWindowsPath, types.SimpleNamespace(path=ntpath)
    return module


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Python311\Lib\json\__init__.py",
        r"c:\python311\lib\json\__init__.py",
        r"C:\Python311\Lib/",
        r"C:\Python311\DLLs\_ctypes.pyd",
        r"C:\Python311\python{}{}.zip/".format(*sys.version_info),
        r"D:\app\.venv\Lib\site-packages",
        r"D:\app\.venv\Lib\site-packages\torch\nn\functional.py",
    ],
)
def test_pythons_own_files_on_windows_are_installed(on_windows, path):
    assert on_windows.is_installed(path)


def test_only_the_users_files_on_windows_are_the_models(on_windows):
    assert not on_windows.is_model_code(r"C:\Python311\lib\functools.py")
    for path in (r"D:\app\model.py", r"D:\app\Lib\model.py", r"C:\Python311\Libraries\model.py"):
        assert (on_windows.is_installed(path), on_windows.is_model_code(path)) == (False, True)


def test_a_project_that_is_its_own_environment_keeps_its_files(monkeypatch):
    module = user_code_under(monkeypatch, sys.base_prefix, "/srv/app")
    assert [module.is_installed(f"/srv/app/{name}") for name in ("library/net.py", "lib/net.py")] == [
        False
    ] * 2
    assert module.is_installed(json.__file__)


def test_the_standard_library_may_be_in_lib64(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "platlibdir", "lib64")
    module = user_code_under(monkeypatch, "/opt/python", "/srv/.venv")
    file = "/opt/python/lib64/python{}.{}/functools.py".format(*sys.version_info)
    assert (module.is_installed(file), module.is_model_code(file)) == (True, False)
