"""The intermediate representation: graphs of nodes and values, free of protobuf."""

from graphwright.ir import dtypes
from graphwright.ir.attributes import AttrVariable, FuncRef, Opaque, ShapeAttr
from graphwright.ir.dtypes import DType
from graphwright.ir.function import Function
from graphwright.ir.graph import Graph
from graphwright.ir.module import FunctionSource, Module
from graphwright.ir.node import Contents, Effect, Node, Value
from graphwright.ir.shapes import Dim, Shape, Size
from graphwright.ir.signature import Argument, Signature
from graphwright.ir.tensor import Array, Tensor

__all__ = [
    "Argument",
    "Array",
    "AttrVariable",
    "Contents",
    "DType",
    "Dim",
    "Effect",
    "FuncRef",
    "Function",
    "FunctionSource",
    "Graph",
    "Module",
    "Node",
    "Opaque",
    "Shape",
    "ShapeAttr",
    "Signature",
    "Size",
    "Tensor",
    "Value",
    "dtypes",
]
