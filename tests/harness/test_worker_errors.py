"""An error becomes a verdict only where a library or the model raised it."""

import pytest
import torch

from everyshape.protocol.errors import LibraryError
from everyshape.worker.errors import calls_torch, library_call
from everyshape.worker.trees import flatten


class Calling(torch.nn.Module):
    def forward(self, callback):
        return callback()


def test_an_error_of_the_library_or_the_model_is_a_library_error():
    for call in (lambda: 1 / 0, lambda: calls_torch(torch.add, torch.ones(2), torch.ones(3))):
        with pytest.raises(LibraryError), library_call():
            Calling()(call)


def test_an_error_that_starts_in_our_callback_stays_ours_however_it_is_wrapped():
    def wrapping():
        try:
            list(flatten(object(), opaque=None))
        except TypeError as error:
            raise RuntimeError("the export failed") from error

    with pytest.raises(RuntimeError, match="the export failed") as raised, library_call():
        Calling()(wrapping)
    assert not isinstance(raised.value, LibraryError)
