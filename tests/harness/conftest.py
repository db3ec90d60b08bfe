import pytest

from everyshape.engine.cell import Settings
from everyshape.engine.lab import Lab


@pytest.fixture(scope="session")
def lab():
    """Shared, so that torch is imported and each exporter is warmed up once."""
    with Lab(Settings(shapes=60)) as lab:
        yield lab


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVERYSHAPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
