"""Random draws. The stateless ones are pure, but we do not reproduce their numbers."""

from graphwright.ir import Effect, Node, Value
from graphwright.ir.shapes import PartialShape
from graphwright.ops.gradients import no_gradient
from graphwright.ops.index_vectors import as_shape, known_size
from graphwright.ops.registry import declare
from graphwright.ops.shape_math import chain, same_shape, size_at


def _requested_shape(node: Node, shape: Value, *_: Value) -> PartialShape:
    return as_shape(shape)


def _shape_for_each_parameter(node: Node, shape: Value, parameter: Value) -> PartialShape:
    return chain(as_shape(shape), parameter.shape)


def _multinomial_shape(node: Node, logits: Value, samples: Value, *_: Value) -> PartialShape:
    return size_at(logits, 0), known_size(samples)


def _generator_shape(node: Node, state: Value, algorithm: Value, *rest: Value) -> PartialShape:
    return _requested_shape(node, *rest)


declare(
    """RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal
    ParameterizedTruncatedNormal""",
    Effect.UNIQUE,
    shape=_requested_shape,
    gradient={"RandomUniform": no_gradient},
)
declare("RandomGamma RandomPoisson RandomPoissonV2", Effect.UNIQUE, shape=_shape_for_each_parameter)
declare("RandomShuffle", Effect.UNIQUE, shape=same_shape, aliases=True)
declare("Multinomial", Effect.UNIQUE, shape=_multinomial_shape)

# These advance a generator that lives in a variable, which other nodes can read.
declare(
    """StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform StatefulUniformInt
    StatefulUniformFullInt StatefulRandomBinomial""",
    Effect.WRITE,
    shape=_generator_shape,
)

declare(
    """StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformInt
    StatelessRandomUniformIntV2 StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2
    StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormal
    StatelessTruncatedNormalV2 StatelessParameterizedTruncatedNormal StatelessRandomBinomial
    StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson""",
    shape=_requested_shape,
    gradient=dict.fromkeys(
        ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"], no_gradient
    ),
)
declare("StatelessMultinomial", shape=_multinomial_shape, gradient=no_gradient)
declare("StatelessShuffle", shape=same_shape, aliases=True)
declare("StatelessRandomGetKeyCounter", shape=lambda node, seed: [(1,), (2,)])
declare("StatelessRandomGetKeyCounterAlg", shape=lambda node, seed: [(1,), (2,), ()])
