import pytest

from everyshape.cli import main
from everyshape.table.explain import Knowledge


@pytest.fixture(scope="session")
def knowledge():
    return Knowledge()


@pytest.fixture
def everyshape(capsys):
    """Run the command in this process. Returns its exit code and all that it printed."""

    def run(*words):
        code = main([str(word) for word in words])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run
