import pytest

from everyshape.engine.workspace import Workspace
from everyshape.options import Options


@pytest.fixture(scope="session")
def workspace(warmed):
    """Shared, so that torch is imported and each exporter is warmed up once."""
    with warmed():
        shared = Workspace(Options(shapes=60, jobs=1, diagnose=False))
    with shared:
        yield shared


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERYSHAPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
