import numpy as np
from ops.cases import Case, floats

X = floats(2, 3, 4)
SIZES = Case("Shape", X)
ROWS = [[1, 0], [0, 2]]
TEXT = np.array([b"b", b"a", b"b"], object)

CASES = [
    Case("Gather", X, [[1], [0]]),
    Case("Gather", SIZES, 2),
    Case("Gather", TEXT, 1),
    Case("Gather", X, [-1], fails=True),
    *(Case("GatherV2", X, indices, axis) for indices in (1, [[1, 0]]) for axis in (0, 1, -1)),
    *(Case("GatherV2", X, ROWS, axis, batch_dims=n) for axis in (1, 2) for n in (1, -1)),
    Case("GatherV2", X, [[0, 1, 2], [3, 2, 1]], 2, batch_dims=2),
    Case("GatherV2", floats(2, 3, 4, 5), ROWS, 2, batch_dims=1),
    Case("GatherV2", SIZES, [2, 0], 0),
    *(Case("GatherV2", SIZES, index, 0, fails=True) for index in (-1, 3)),
    Case("GatherV2", X, [[0]] * 3, 1, batch_dims=1, fails=True),
    *(Case("GatherNd", X, indices) for indices in (ROWS, [1, 2, 3], [[[1]]])),
    *(Case("GatherNd", X, indices, fails=True) for indices in ([[0, 3]], [[-1]], [0] * 4)),
    Case("ScatterNd", [[1], [1], [0]], floats(3, 2), [4, 2]),
    Case("ScatterNd", [[4]], floats(1, 2), [4, 2], fails=True),
    *(
        Case(f"TensorScatter{kind}", X, indices, floats(2, 4), fails=indices is not ROWS)
        for kind in ("Update", "Add", "Sub", "Min", "Max")
        for indices in (ROWS, [[0, 0], [0, -1]])
    ),
    Case("TensorScatterUpdate", X, ROWS, floats(4), fails=True),
    *(Case("OneHot", [[0, -1, 5], [1, 2, 3]], 4, 1.0, -1.0, axis=axis) for axis in (-1, 0, 1)),
    Case("OneHot", 1, 3, 1, 0),
    Case("OneHot", [1], -1, 1, 0, fails=True),
    Case("DynamicStitch", [[0, 1, 2], [1]], [SIZES, [1]]),
    Case("DynamicStitch", [1, [[2, 0]]], [floats(3), floats(1, 2, 3)]),
    Case("DynamicStitch", [[0, -1]], [floats(2)], fails=True),
    Case("DynamicPartition", X, [[0, 1, 0], [1, 1, 0]], num_partitions=3, dynamic=True),
    Case("DynamicPartition", X, 1, num_partitions=2, dynamic=True),
    Case("DynamicPartition", X, [0, 2], num_partitions=2, fails=True),
    Case("Where", X > 0),
    Case("Where", np.broadcast_to([True, False], (3, 2))),
    Case("Where", [0.0, -0.0, 2.0], dynamic=True),
    *(Case("Unique", x, dynamic=True) for x in ([3, 1, 3, 2, 1], TEXT, [-0.0, 1.0, 0.0])),
    Case("Unique", ROWS, fails=True),
    Case("ListDiff", [3, 1, 3, 2], [1, 7], dynamic=True),
    *(Case(op, [[1, 3, 3], [0, 1, 2]], [[3, 0], [9, 1]]) for op in ("UpperBound", "LowerBound")),
]
