"""Variants that bring down the worker that exports them."""

import ctypes
import threading

import torch

from everyshape import Case


class Double(torch.nn.Module):
    def misbehave(self):
        pass

    def forward(self, x):
        self.misbehave()
        return x * 2


class Segfault(Double):
    def misbehave(self):
        ctypes.string_at(0)


class Hang(Double):
    def misbehave(self):
        threading.Event().wait()


class Hog(Double):
    def misbehave(self):
        self.held = b"x" * 2**30
        threading.Event().wait()


class Afterwards(Double):
    pass


case = Case(
    Double, inputs={"x": "float32[n]"}, dims={"n": (1, 8)}, workarounds=[Segfault, Hang, Hog, Afterwards]
)
