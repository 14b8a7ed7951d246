import numpy as np
from ops.cases import Case, floats

from graphwright.ir import ShapeAttr, dtypes

X = floats(2, 3, 4)
ROW = Case("Shape", X[0])
FLOAT = {"element_dtype": dtypes.float32}
LIST = Case("TensorListFromTensor", X, ROW)
LOOSE = Case("TensorListFromTensor", X, [-1, 4])
MIXED = Case("TensorListSetItem", LOOSE, 0, floats(5, 4))
EMPTY = Case("EmptyTensorList", ROW, -1, **FLOAT)
LENGTHS = np.int64([1, 1])

CASES = [
    LIST,
    MIXED,
    EMPTY,
    Case("TensorListFromTensor", X, -1),
    Case("TensorListReserve", ROW, 3, **FLOAT),
    Case("TensorListSetItem", LIST, 3, X[0], resize_if_index_out_of_bounds=True),
    Case("TensorListPushBack", EMPTY, X[0]),
    Case("TensorListResize", LIST, 5),
    Case("TensorListScatter", X, [3, 0], ROW),
    *(Case("TensorListScatterV2", X, [3, 0], ROW, length) for length in (-1, 6)),
    *(Case("TensorListScatterIntoExistingList", LIST, X, [0, last]) for last in (2, 4)),
    Case("TensorListScatterIntoExistingList", LIST, floats(1, 7), [0]),
    Case("TensorListSplit", X, [-1, 3, 4], LENGTHS),
    Case("TensorListGetItem", LIST, 1, -1, **FLOAT),
    Case("TensorListGetItem", MIXED, 0, ROW, dynamic=True, **FLOAT),
    Case("TensorListPopBack", LIST, -1, **FLOAT),
    Case("TensorListStack", LIST, -1, **FLOAT),
    Case("TensorListStack", LOOSE, ROW, num_elements=2, **FLOAT),
    Case("TensorListStack", EMPTY, -1, **FLOAT),
    Case("TensorListGather", LIST, [1, 1, 0], -1, **FLOAT),
    Case("TensorListConcat", MIXED, element_shape=ShapeAttr((-1, 4)), dynamic=True, **FLOAT),
    Case("TensorListConcatV2", MIXED, [-1, 4], [], dynamic=True, **FLOAT),
    Case("TensorListLength", LIST),
    *(Case("TensorListElementShape", held, shape_type=dtypes.int32) for held in (LIST, MIXED)),
]
