import pytest


@pytest.mark.everyshape(cases="../cases", record="../reports")
def test_cell(cell):
    cell.verify()
