"""Examples of each op, which test_declarations.py holds against TensorFlow.

Each module here lists those of one family as `CASES`.
"""

import importlib
import pkgutil
from typing import NamedTuple

import numpy as np

FLOATS = "float16 bfloat16 float32 float64"
INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
COMPLEX = "complex64 complex128"


class Case:
    """One node. Inputs and attributes are as for `ops.Builder`.

    An input may also be another Case, or `case[i]` for one of its outputs. A Case that is used
    twice is one node, and nodes run in the order of their first mention.

    sweep: names of types. Inputs typed like the first are cast to each that has a CPU kernel.
    fails: TensorFlow fails, so the kernel must decline.
    dynamic: constant inputs do not give a static shape.
    after: Cases that run first, such as an assignment.
    """

    def __init__(self, op, /, *inputs, sweep="", fails=False, dynamic=False, after=(), **attrs):
        self.op, self.inputs, self.attrs = op, inputs, attrs
        self.sweep, self.fails, self.dynamic, self.after = sweep.split(), fails, dynamic, after

    def __getitem__(self, index):
        return Output(self, index)

    def __repr__(self):
        return f"{self.op}{self.inputs!r:.400} {self.attrs}"


class Output(NamedTuple):
    case: Case
    index: int


def floats(*shape, seed=0):
    """Normally distributed float32 values."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def all_cases():
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [case for name in names for case in importlib.import_module(f"{__name__}.{name}").CASES]
