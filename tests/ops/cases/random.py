import numpy as np
from ops.cases import Case, floats

from graphwright.ir import ShapeAttr, dtypes

SHAPE, SEED, PHILOX = [2, 3], [1, 2], 1
RATES = np.float32([1, 2, 3])
KEY = np.uint64([1]), np.uint64([2, 3]), PHILOX
FLOAT, INT = {"dtype": dtypes.float32}, {"dtype": dtypes.int32}
BITS = {"dtype": dtypes.uint32}
STATE = Case("VarHandleOp", dtype=dtypes.int64, shape=ShapeAttr((3,)), shared_name="generator")
SEEDED = [Case("AssignVariableOp", STATE, np.int64([1, 2, 3]))]


def from_generator(op, *inputs, **attrs):
    return Case(op, STATE, PHILOX, SHAPE, *inputs, after=SEEDED, **attrs)


CASES = [
    Case("RandomUniform", SHAPE, **FLOAT),
    Case("RandomStandardNormal", SHAPE, **FLOAT),
    Case("TruncatedNormal", SHAPE, **FLOAT),
    Case("RandomUniformInt", SHAPE, 0, 5),
    Case("ParameterizedTruncatedNormal", SHAPE, 0.0, 1.0, -1.0, 1.0),
    *(Case(op, SHAPE, RATES) for op in ("RandomGamma", "RandomPoissonV2")),
    Case("RandomShuffle", floats(3, 2)),
    Case("Multinomial", floats(2, 3), 4),
    from_generator("StatefulStandardNormalV2"),
    from_generator("StatefulTruncatedNormal"),
    from_generator("StatefulUniform"),
    from_generator("StatefulUniformFullInt"),
    from_generator("StatefulUniformInt", 0, 5, **INT),
    from_generator("StatefulRandomBinomial", RATES, RATES / 4),
    *(
        case
        for suffix, seed in (("", [SEED]), ("V2", KEY))
        for case in (
            Case(f"StatelessRandomUniform{suffix}", SHAPE, *seed),
            Case(f"StatelessRandomNormal{suffix}", SHAPE, *seed),
            Case(f"StatelessTruncatedNormal{suffix}", SHAPE, *seed),
            Case(f"StatelessRandomUniformInt{suffix}", SHAPE, *seed, 0, 5),
            Case(f"StatelessRandomUniformFullInt{suffix}", SHAPE, *seed, **BITS),
        )
    ),
    Case("StatelessParameterizedTruncatedNormal", SHAPE, SEED, 0.0, 1.0, -1.0, 1.0),
    Case("StatelessRandomBinomial", SHAPE, SEED, RATES, RATES / 4),
    Case("StatelessRandomGammaV2", SHAPE, SEED, RATES),
    Case("StatelessRandomGammaV3", SHAPE, *KEY, RATES),
    Case("StatelessRandomPoisson", SHAPE, SEED, RATES, **INT),
    Case("StatelessMultinomial", floats(2, 3), 4, SEED),
    Case("StatelessShuffle", floats(3, 2), *KEY),
    Case("StatelessRandomGetKeyCounter", SEED),
    Case("StatelessRandomGetKeyCounterAlg", SEED),
]
