from itertools import product

import numpy as np
from ops.cases import FLOATS, INTEGERS, Case, floats

from graphwright.ir import dtypes

REALS = f"{FLOATS} {INTEGERS}"
X = floats(2, 3, 4)
TIES = [[3, 1, 3, 0, 0, 2, 3] * 5, [5] * 35]
AWKWARD = [np.nan, 1, 2], [1, np.nan], [0.0, -0.0], [np.inf, -np.inf, 1], [3e38, 3e38, -3e38, 0]


def reductions():
    for op in ["Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm", "All", "Any"]:
        x = X > 0 if op in ("All", "Any") else X
        for axes, keep in product([1, [0, -1], [], [[2], [1]]], [False, True]):
            yield Case(op, x, axes, keep_dims=keep)
        yield Case(op, x[:, :0], 1)
        yield Case(op, x[:1, :0], 2, keep_dims=True)
        yield Case(op, x[0, 0, 0], [])
        yield Case(op, x, [1, -2], fails=True)
        yield Case(op, x, 3, fails=True)
        yield Case(op, x[0, 0, 0], 0, fails=True)
    for op in ["Sum", "Mean", "Prod", "Max", "Min"]:
        yield Case(op, [[-7, 2, 1], [7, 2, 2]], 1, sweep=REALS)
        yield Case(op, [127, 127, 100, 2**31 - 1, 2**62], 0, sweep=INTEGERS)
        yield from (Case(op, items, 0) for items in AWKWARD)
    for items in [2, 3, 4], [2, 0], [2, -1], [-(2**20), -(2**20)], []:
        yield Case("Prod", np.int32(items), [0])
    yield Case("Prod", [2, 3], [])
    yield Case("Prod", [2, 3], 0, keep_dims=True)


def positions():
    for op in ["ArgMax", "ArgMin"]:
        yield Case(op, X, -2, output_type=dtypes.int32)
        yield from (Case(op, TIES, axis, sweep=f"{REALS} bool") for axis in (0, 1))
        yield Case(op, TIES[0], 0)
        yield from (Case(op, items, 0) for items in AWKWARD)
        yield Case(op, floats(0, 2), 0, fails=True)
        yield Case(op, X, [0], fails=True)
    yield from (Case("TopKV2", TIES, k, sweep=REALS) for k in (0, 1, 20, 35))
    yield from (Case("TopKV2", items, 2) for items in AWKWARD)
    yield Case("TopKV2", X, 3, sorted=False)
    yield Case("TopKV2", X, 5, fails=True)
    yield Case("InTopK", X[0], [0, 1, 2], k=2)
    yield Case("InTopKV2", X[0], [0, 1, 2], 2)


def scans():
    for op, exclusive, reverse in product(["Cumsum", "Cumprod"], [False, True], [False, True]):
        yield Case(op, X * 9, -2, exclusive=exclusive, reverse=reverse, sweep=REALS)
        yield Case(op, floats(0, 2), 0, exclusive=exclusive, reverse=reverse)
    yield Case("Cumsum", X, [0], fails=True)
    yield Case("CumulativeLogsumexp", X, 1)


def segments():
    for kind in ["Sum", "Prod", "Max", "Min", "Mean"]:
        yield Case(f"Segment{kind}", X, [0, 4])
        yield Case(f"Segment{kind}", X[:0], [])
    for kind in ["Sum", "Prod", "Max", "Min"]:
        yield Case(f"UnsortedSegment{kind}", X, [[0, 1, -1], [1, 1, 3]], 5)
        yield Case(f"UnsortedSegment{kind}", X, 0, 5)
    for kind in ["Sum", "Mean", "SqrtN"]:
        yield Case(f"SparseSegment{kind}", X, [0, 1, 1], [0, 0, 4])
        yield Case(f"SparseSegment{kind}", X, [], [])
        yield Case(f"SparseSegment{kind}WithNumSegments", X, [0, 1, 1], [0, 0, 4], 7)
        yield Case(f"SparseSegment{kind}Grad", X, [0, 4, 1], [0, 0, 1], 6)


CASES = [
    *reductions(),
    *positions(),
    *scans(),
    *segments(),
    Case("L2Loss", X, sweep=FLOATS),
    Case("Bincount", [[1, 1, 9]], 4, floats(0)),
    *(Case("DenseBincount", values, 4, floats(0)) for values in (1, [1, 9], [[1, 1, 9]] * 2)),
]
