"""Reasons for a kernel to decline."""

from typing import Any

import numpy as np

from graphwright.ir import Array, dtypes
from graphwright.ops.registry import CannotEvaluate


def decline_if(condition: Any, reason: str) -> None:
    """Decline if the condition holds anywhere."""
    if np.any(condition):
        raise CannotEvaluate(reason)


def is_float(array: Array) -> bool:
    """Unlike NumPy's own test, this one counts bfloat16."""
    return dtypes.from_numpy(array.dtype).is_float


def require_real(array: Array) -> None:
    decline_if(array.dtype.kind in "cO", "only real numbers")


def require_finite(*arrays: Array) -> None:
    for array in arrays:
        decline_if(~np.isfinite(array), "NaN and infinity depend on the order of operations")


def require_full_precision(array: Array) -> None:
    decline_if(is_float(array) and array.itemsize < 4, "16-bit sums depend on their order")


def require_ordered(array: Array) -> None:
    """Decline where the largest or smallest item depends on the order of the comparisons."""
    require_real(array)
    if is_float(array):
        decline_if(np.isnan(array), "NaN has no order")
        signs = np.signbit(array[array == 0])
        decline_if(signs.any() and not signs.all(), "zeros of both signs tie")
