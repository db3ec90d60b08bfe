import dataclasses
import functools

import pytest
from verdicts import models

import everyshape


@pytest.fixture(scope="session")
def checked(warmed):
    """The result for one of the models, which is `invalid` where the check raises that."""

    @functools.cache
    def check(name, **options):
        _, inputs, dims = models.TRUTH[name]
        options = {"exporter": "torchscript", "shapes": 90, "diagnose": False, **options}
        with warmed():
            try:
                return everyshape.check(f"{models.__file__}:{name}", inputs, dims, **options).results[0]
            except everyshape.InputError as error:
                blank = everyshape.Result(name, "original", "", None, None, "", "invalid")
                return dataclasses.replace(blank, message=str(error))

    return check
