import contextlib
import os

import pytest

from everyshape.engine import workspace
from everyshape.options import Options
from everyshape.processes.pool import WorkerPool
from everyshape.processes.worker import WorkerLimits
from everyshape.stacks.catalog import cache_folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never see the user's cached results, but share the stacks, which take minutes to build."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "EVERYSHAPE_STACKS", os.environ.get("EVERYSHAPE_STACKS") or str(cache_folder() / "stacks")
        )
        patch.setenv("EVERYSHAPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def warmed():
    """A context manager in which runs fork from the same real servers, which saves each an import of torch."""
    defaults = Options(diagnose=False)
    pool = WorkerPool(WorkerLimits(defaults.timeout, defaults.memory))
    close, pool.close = pool.close, lambda: None

    @contextlib.contextmanager
    def sharing():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(workspace, "WorkerPool", lambda limits, verbose: pool)
            patch.setattr("everyshape.cli.check.importing_torch_early", contextlib.nullcontext)
            yield

    yield sharing
    close()


@pytest.fixture
def warm(warmed):
    with warmed():
        yield
