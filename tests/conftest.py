import os

import pytest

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
