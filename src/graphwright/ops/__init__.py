"""What we know of each op: signature, effect, shape function, kernel and gradient."""

from graphwright.ops import families
from graphwright.ops.builder import Builder, CannotBuild
from graphwright.ops.registry import CannotEvaluate, Op, ShapeError, declared, lookup
from graphwright.ops.signatures import has_cpu_kernel, signature_of

__all__ = [
    "Builder",
    "CannotBuild",
    "CannotEvaluate",
    "Op",
    "ShapeError",
    "declared",
    "families",
    "has_cpu_kernel",
    "lookup",
    "signature_of",
]
