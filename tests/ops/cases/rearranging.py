import numpy as np
from ops.cases import Case, floats

X = floats(2, 3, 4)
IMAGE = floats(2, 4, 6, 4)
MARGINS = [[0, 0], [1, 2], [0, 3]]

CASES = [
    Case("Pad", X, MARGINS),
    Case("Pad", np.array([b"a"], object), [[1, 0]]),
    Case("PadV2", X, MARGINS, -0.0),
    Case("PadV2", np.array([b"a"], object), [[1, 0]], np.array(b"b", object)),
    *(Case("Pad", X, margins, fails=True) for margins in ([[1, 1]], [[0, 0], [0, 0], [-1, 1]])),
    *(Case("MirrorPad", X, MARGINS, mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
    Case("MirrorPad", floats(2), [[2, 0]], mode="SYMMETRIC"),
    Case("MirrorPad", floats(2), [[2, 0]], mode="REFLECT", fails=True),
    Case("Reverse", X, [True, False, True]),
    Case("Reverse", X, [True], fails=True),
    Case("Reverse", floats(0, 2), [True, False], fails=True),
    *(Case("ReverseV2", X, axes) for axes in ([], [0, -1])),
    Case("ReverseV2", Case("Shape", X), [0]),
    *(Case("ReverseV2", X, axes, fails=True) for axes in ([3], [2, -1])),
    Case("ReverseSequence", X, [0, 2, 3, 1], seq_dim=1, batch_dim=2),
    Case("ReverseSequence", X, [4, 1], seq_dim=1, fails=True),
    Case("Roll", X, [1, -5, 2], [1, -1, 1]),
    Case("Roll", X, 1, 0),
    Case("Roll", X, [1], [0, 1], fails=True),
    *(Case("MatrixBandPart", X, *band) for band in ((0, 0), (-1, 1), (1, -1))),
    Case("MatrixBandPart", X, 4, 0, fails=True),
    Case("SpaceToBatchND", IMAGE, [2, 3], [[0, 0], [1, 2]]),
    Case("SpaceToBatchND", X, [2], [[1, 0]]),
    Case("SpaceToBatchND", X, [2], [[0, 0]], fails=True),
    Case("BatchToSpaceND", floats(12, 2, 3, 2), [2, 3], [[0, 0], [1, 2]]),
    Case("BatchToSpaceND", X, [3], [[0, 0]], fails=True),
    Case("BatchToSpaceND", X, [2], [[4, 3]], fails=True),
    *(
        Case(op, IMAGE, block_size=block, fails=block == 3)
        for op in ("SpaceToDepth", "DepthToSpace")
        for block in (2, 3)
    ),
]
