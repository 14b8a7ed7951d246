"""Order a While's inputs in the one way that XLA, TFLite and tf2onnx all accept:

[int32 counter, int32 maximum iterations, state and written lists, read-only lists and captures]
"""

from graphwright.analysis.inference import is_invariant
from graphwright.controlflow.hoisting import add_invariants
from graphwright.ir import Function, Node, Value, dtypes
from graphwright.ops import Builder
from graphwright.rewrite.bodies import refresh_types


def arrange_loop(node: Node, cond: Function, body: Function, spare_counter: bool) -> None:
    """With `spare_counter`, the first variable is one that nothing reads.

    tf2onnx makes it an int64, shows the condition its previous value, and drops its last one.
    """
    graph = node.graph
    b = Builder(graph, node.name, node.device)
    counter = next((i for i in range(len(node.inputs)) if counts(node, body, i)), None)
    if counter is None or spare_counter:
        counter = len(node.inputs)
        [param] = add_invariants(node, cond, body, [b.constant(0, name=f"{node.name}/count")])[body]
        body.set_input(body.results[counter], 0, Builder(body, "count").AddV2(param, 1))
    limit = len(node.inputs)
    add_invariants(node, cond, body, [b.constant(-1, name=f"{node.name}/maximum_iterations")])
    rest = [index for index in range(limit) if index != counter]
    order = [counter, limit, *sorted(rest, key=lambda index: is_invariant(body, index))]
    cond.set_interface([cond.params[index] for index in order])
    body.set_interface([body.params[i] for i in order], [body.results[i] for i in order])
    graph.set_inputs(node, [node.inputs[index] for index in order])
    graph.set_outputs(node, [node.outputs[index] for index in order])
    refresh_types(node)


def counts(node: Node, body: Function, index: int) -> bool:
    """Whether a variable is 0, 1, 2 and so on."""
    step = body.results[index].inputs[0].node
    if step.op not in ("Add", "AddV2") or not _is_int32(node.inputs[index], 0):
        return False
    own = body.params[index].output
    return any(a is own and _is_int32(c, 1) for a, c in (step.inputs, step.inputs[::-1]))


def _is_int32(value: Value, number: int) -> bool:
    tensor = value.const
    return bool(
        tensor and tensor.dtype is dtypes.int32 and not tensor.shape and tensor.array == number
    )
