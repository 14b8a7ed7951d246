"""Build the function that takes f's inputs and its outputs' gradients to its inputs' gradients.

It computes the forward values again. Both builders raise Declined or CannotBuild.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from graphwright.analysis import opsets
from graphwright.analysis.calls import callees, is_direct_call
from graphwright.ir import DType, FuncRef, Function, Module, Node, Value, dtypes
from graphwright.ir.function import PARAM
from graphwright.ir.traversal import reachable, topological
from graphwright.ops import Builder, lookup, signature_of
from graphwright.ops.gradients import no_gradient
from graphwright.rewrite import Declined
from graphwright.rewrite.copying import clone_function


def gradient_of_op(module: Module, ref: FuncRef) -> Function:
    signature = signature_of(ref.name)
    if signature is None or lookup(ref.name).gradient in (None, no_gradient):
        raise Declined(f"{ref.name} has no gradient")
    attrs = {key: value for key, value in ref.bindings if key in signature.attr_kinds}
    if missing := sorted(signature.attr_kinds.keys() - attrs.keys() - signature.defaults.keys()):
        raise Declined(f"{ref.name} lacks the attribute {missing[0]}")
    function = module.add_function(Function(module, f"{ref.name.lstrip('_')}_gradient"))
    params = [function.new_param("x", dtype) for dtype in signature.input_types(attrs)]
    inputs = [param.output for param in params]
    types = signature.output_types(attrs)
    node = function.add(ref.name, signature, "forward", attrs, types, inputs)
    function.set_interface(params)
    return _differentiate(function, node.outputs)


def gradient_of_body(body: Function) -> Function:
    if body.find(opsets.V1_CONTROL_FLOW):
        raise Declined(f"{body.name} holds control flow")
    function = clone_function(body, private=False, name=f"{body.name}_gradient")
    function.attrs, function.extra = {}, b""
    return _differentiate(function, function.result_values)


def _differentiate(function: Function, outputs: Sequence[Value]) -> Function:
    b = Builder(function)
    order = topological(_on_a_path(function.params, outputs))
    seeds = [function.new_param("dy", _gradient_type(value.dtype)) for value in outputs]
    terms: dict[Value, list[Value]] = {}
    for value, seed in zip(outputs, seeds):
        terms.setdefault(value, []).append(seed.output)
    for node in reversed(order):
        b.scope, b.device = f"{node.name}_grad", node.device
        dys = [_total(b, value, terms.get(value, [])) for value in node.outputs]
        for value, term in zip_longest(node.inputs, _backward(b, node, dys)):
            if term is not None:
                terms.setdefault(value, []).append(term)
    b.scope, b.device = "gradient", ""
    results = [
        function.new_result(function.unique_name(f"d{index}"), _total(b, x, terms.get(x, [])))
        for index, x in enumerate(function.param_values)
    ]
    function.set_interface([*function.params, *seeds], results)
    return function


def _on_a_path(params: Sequence[Node], outputs: Sequence[Value]) -> list[Node]:
    """The nodes that an output needs, and through which a gradient can reach a parameter.

    One that gets only zeros counts too, since TensorFlow's zero times infinity is NaN.
    """

    def sources(node: Node) -> Iterable[Node]:
        return (value.node for value in node.inputs)

    def differentiable_users(node: Node) -> Iterable[Node]:
        users = (user for value in node.outputs for user in value.users)
        return (user for user in users if lookup(user.op).gradient is not no_gradient)

    varying = reachable(params, differentiable_users)
    needed = reachable((value.node for value in outputs), sources)
    return [node for node in needed if node in varying and node.op != PARAM]


def _backward(b: Builder, node: Node, dys: list[Value]) -> Sequence[Value | None]:
    if node.signature is not None and is_direct_call(node):
        types = [_gradient_type(value.dtype) for value in node.inputs]
        return b.SymbolicGradient([*node.inputs, *dys], Tout=types, f=callees(node)[0])
    gradient = lookup(node.op).gradient
    if gradient is None or node.signature is None:
        raise Declined(f"{node.op} has no gradient")
    return gradient(b, node, *dys)


def _total(b: Builder, value: Value, terms: list[Value]) -> Value:
    if terms and value.dtype is not dtypes.bool_:
        return terms[0] if len(terms) == 1 else b.AddN(terms)
    if value.dtype is dtypes.resource:
        value = b.ReadVariableOp(value, dtype=_gradient_type(value.dtype))
    return b.ZerosLike(value)


def _gradient_type(dtype: DType) -> DType:
    """TensorFlow takes every variable to hold float32."""
    return dtypes.float32 if dtype is dtypes.resource else dtype.base
