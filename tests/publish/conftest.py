import pytest
from publish.browser import PROJECT, SCREENS, chromium, tab_of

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


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert main(["report", "--html", str(folder), "--project", PROJECT]) == 0
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def visit(browser, folder, request):
    """Opens an address. A test that takes `screen` runs at both widths."""
    with tab_of(
        browser, request.getfixturevalue("screen") if "screen" in request.fixturenames else "desktop"
    ) as page:

        def go(address="index.html", root=folder):
            page.goto(f"{root.as_uri()}/{address}")
            return page

        yield go
