import random

import numpy as np
from ops.cases import Case, floats

X = floats(2, 3, 4)
SIZES = Case("Shape", X)
SIZE = Case("Size", X)
TEXT = np.array([b"a", b"b"], object)


def random_strided_slices(count):
    """Any mix of masks. Indices stay in range, and at most three items name an axis."""
    choose = random.Random(0)
    for _ in range(count):
        length = choose.randint(1, 3)
        names = "begin", "end", "new_axis", "shrink_axis"
        masks = {f"{n}_mask": choose.getrandbits(4) & choose.getrandbits(4) for n in names}
        begin, end, strides = [], [], []
        for position in range(length):
            shrinks = masks["shrink_axis_mask"] >> position & 1
            begin.append(choose.randint(-2, 1) if shrinks else choose.choice([0, 0, 1, -1, 5, -5]))
            end.append(choose.randint(-5, 5))
            strides.append(choose.choice([1, 1, 2] + [-1, -2] * (not shrinks)))
        ellipsis = choose.choice([0, 0, 1, 2, 4])
        yield Case("StridedSlice", X, begin, end, strides, ellipsis_mask=ellipsis, **masks)


CASES = [
    Case("Slice", X, [0, 1, 2], [-1, -1, 2]),
    Case("Slice", X, [2, 0, 0], [0, 3, 1]),
    Case("Slice", X, [0, 0, 0], SIZES),
    Case("Slice", SIZES, [1], [-1]),
    *(
        Case("Slice", SIZES, begin, size, fails=True)
        for begin, size in (([-1], [1]), ([2], [2]), ([4], [-1]), ([0], [-2]), ([0, 0], [1, 1]))
    ),
    *random_strided_slices(60),
    Case("StridedSlice", X, [0, 0, 0], SIZES, [1, 1, 1]),
    Case("StridedSlice", SIZES, [-1], [0], [1], shrink_axis_mask=1),
    Case("StridedSlice", SIZES, [1], [0], [1], end_mask=1),
    Case("StridedSlice", TEXT, [1], [2], [1], shrink_axis_mask=1),
    Case("StridedSlice", SIZE, [0], [0], [1], new_axis_mask=1),
    Case("StridedSlice", SIZES, [3], [4], [1], shrink_axis_mask=1, fails=True),
    Case("StridedSlice", SIZES, [1], [0], [-1], shrink_axis_mask=1, fails=True),
    Case("StridedSlice", SIZES, [0], [1], [0], fails=True),
    Case("StridedSlice", SIZES, [0, 0], [1, 1], [1, 1], fails=True),
    Case("StridedSlice", X, [0, 0], [1, 1], [1, 1], ellipsis_mask=3, fails=True),
    Case("StridedSliceGrad", SIZES, [1, 2], [2, 0], [1, -1], floats(2, 4), shrink_axis_mask=1),
    Case("StridedSliceGrad", SIZES, [0], [2], [1], floats(1, 3, 4), fails=True),
    Case("Concat", 1, [X, floats(2, 1, 4)]),
    Case("Concat", 0, [SIZES, [-1]]),
    *(Case("ConcatV2", [X, X, X], axis) for axis in (0, -1)),
    Case("ConcatV2", [X, floats(2, 0, 4)], 1),
    Case("ConcatV2", [[-1], SIZES], 0),
    Case("ConcatV2", [X, floats(2, 0, 5)], 1, fails=True),
    Case("ConcatV2", [X, X], 3, fails=True),
    Case("ConcatOffset", -2, [SIZES, [2, 5, 4], SIZES]),
    Case("ConcatOffset", 0, [SIZES, [2, 5, 4]], fails=True),
    *(Case("Pack", [X, X], axis=axis) for axis in (0, 3, -2)),
    Case("Pack", [SIZE, -1]),
    Case("Pack", [TEXT[:1].reshape(())] * 2),
    Case("Pack", [X, floats(2, 3, 1)], fails=True),
    *(Case("Tile", X, multiples) for multiples in ([2, 1, 3], [1, 0, 1], SIZES)),
    Case("Tile", np.broadcast_to(floats(2), (3, 2)), [2, 2]),
    Case("Tile", floats(0, 1), [2, 2]),
    Case("Tile", SIZES, [2]),
    *(Case("Tile", X, multiples, fails=True) for multiples in ([2], [1, -1, 1])),
    Case("Unpack", X, num=4, axis=-1),
    Case("Unpack", SIZES, num=3),
    Case("Unpack", TEXT, num=2),
    Case("Unpack", X, num=3, fails=True),
    Case("Split", -1, X, num_split=2),
    Case("Split", 0, SIZES, num_split=3),
    Case("Split", 1, X, num_split=2, fails=True),
    *(Case("SplitV", X, sizes, 2, num_split=2) for sizes in ([1, 3], [-1, 1], [0, -1])),
    Case("SplitV", X, [-1], 2, num_split=1, fails=True),
    Case("SplitV", SIZES, [1, 2], 0, num_split=2),
    *(Case("SplitV", X, s, 2, num_split=2, fails=True) for s in ([1, 2], [-1, -1], [5, -1])),
]
