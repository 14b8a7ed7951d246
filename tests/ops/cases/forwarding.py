import numpy as np
from ops.cases import Case, floats

from graphwright.ir import ShapeAttr, dtypes

X = floats(2, 3)
SIZES = Case("Shape", X)
UNARY = "Identity StopGradient PreventGradient Snapshot DeepCopy"

CASES = [
    *(Case(op, x) for op in UNARY.split() for x in (X, SIZES)),
    Case("Identity", np.array(b"text", object)),
    Case("IdentityN", [X, SIZES]),
    Case("_ListToArray", [SIZES, SIZES], T=dtypes.int32, N=2),
    Case("_ArrayToList", [X, X], out_types=[dtypes.float32] * 2),
    Case("EnsureShape", X, shape=ShapeAttr((-1, 3))),
    Case("EnsureShape", SIZES, shape=ShapeAttr(None)),
    Case("EnsureShape", X, shape=ShapeAttr((3, -1)), fails=True),
    Case("PlaceholderWithDefault", X, shape=ShapeAttr((2, 3))),
    Case("CheckNumerics", X, message=""),
    Case("CheckNumericsV2", X, message=""),
    Case("Print", X, [X], first_n=0),
]
