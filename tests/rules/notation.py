"""The text form of rule cases. Each file in cases/ holds those of one family.

    merge_transposes fires                   # the rule, `fires` or `declines`, then any options
        x = input float32[?,3]
        y = Transpose(Transpose(x, [1, 0]), [1, 0])
        leaves Identity                      # optional: every op left, but for inputs and constants

Options are those of `optimize`, such as `target=cpu`. `math` and `target` default to the rule's.
`also=a,b` adds other rules. With `lenient=True` the result may succeed on inputs that the original
rejects.

An input's sizes are numbers, or `?`, `n` and `m`, which vary from run to run (`?` is `n`, and may
be 0). It may be followed by `unranked` to hide its shape, by `from [0, 1, 2]` to draw its items
from a list, or by `is [1, 0], [0, 1]` to give its values in turn.

The other lines are Python, in which ops are called as with `ops.Builder`. `after=[node]` adds a
control edge. `noise(2, 3)`, `positive(3)`, `ones(3)` and `zeros(3)` are float32 arrays, `int64(1)`
and the like convert, and an array that is given a name is one Const. The outputs are those of
`return a, b`, or else of the last line.
"""

import ast
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from oracle import noise, tf

from graphwright.formats.graphdef import encode_graph
from graphwright.ir import Module, ShapeAttr, Value, dtypes
from graphwright.ops import Builder, signature_of

_HEADER = re.compile(r"(\w+) (fires|declines)((?: +\w+=\S+)*)")
_INPUT = re.compile(r"(\w+) = input (\w+)\[(.*?)\]( unranked)?(?: (from|is) (.*))?")
_NUMBERS = {"nan": np.nan, "inf": np.inf}
PRODUCER = tf.GRAPH_DEF_VERSION


@dataclass
class Input:
    dtype: dtypes.DType
    sizes: list
    """Numbers, and the letters of those that vary."""
    drawn_from: list | None = None
    values: list | None = None


@dataclass
class Case:
    id: str
    rule: str
    fires: bool
    options: dict
    lines: list = field(default_factory=list)
    leaves: list | None = None


@dataclass
class Built:
    graph_def: tf.GraphDef
    inputs: dict
    outputs: list


def read_cases():
    cases = []
    for path in sorted(Path(__file__).with_name("cases").glob("*.txt")):
        for number, text in enumerate(path.read_text().splitlines(), 1):
            line = text.partition("#")[0].rstrip()
            if line.lstrip().startswith("leaves"):
                cases[-1].leaves = sorted(line.split()[1:])
            elif line.startswith(" "):
                cases[-1].lines.append(line.strip())
            elif line:
                cases.append(_start_case(line, f"{path.stem}:{number}"))
    return cases


def _start_case(line, place):
    header = _HEADER.fullmatch(line)
    assert header, f"{place} is no case header: {line}"
    rule, verdict, rest = header.groups()
    pairs = (option.split("=") for option in rest.split())
    options = {key: True if value == "True" else value for key, value in pairs}
    return Case(f"{place}-{rule}-{verdict}", rule, verdict == "fires", options)


class Names(dict):
    """What the lines of a case can refer to."""

    def __init__(self, builder):
        super().__init__(
            _NUMBERS,
            np=np,
            noise=noise,
            positive=lambda *shape, seed=0: np.abs(noise(*shape, seed=seed)) + 0.5,
            ones=lambda *shape: np.ones(shape, np.float32),
            zeros=lambda *shape: np.zeros(shape, np.float32),
            shape=lambda *sizes: ShapeAttr(sizes),
            any_shape=ShapeAttr(None),
        )
        self.builder = builder

    def __missing__(self, name):
        if signature_of(name) is not None:
            return partial(self._call, name)
        return _Type(dtypes.from_name(name))

    def _call(self, op, *inputs, after=(), **attrs):
        attrs = {key: _Type.unwrap(value) for key, value in attrs.items()}
        after = [item.node if isinstance(item, Value) else item for item in after]
        made = self.builder.op(op, *inputs, after=after, **attrs)
        return made or self.builder.built[-1]


@dataclass
class _Type:
    """Stands for a type in an attribute, and converts when called."""

    dtype: dtypes.DType

    def __call__(self, data):
        return np.asarray(data, self.dtype.numpy)

    @staticmethod
    def unwrap(value):
        if isinstance(value, list):
            return [_Type.unwrap(item) for item in value]
        return value.dtype if isinstance(value, _Type) else value


def build(case):
    module = Module()
    builder = Builder(module.main)
    names, inputs, last = Names(builder), {}, None
    for line in case.lines:
        if declared := _INPUT.fullmatch(line):
            name = declared[1]
            inputs[name] = _read_input(declared)
            sizes = tuple(n if isinstance(n, int) else -1 for n in inputs[name].sizes)
            shape = ShapeAttr(None if declared[4] else sizes)
            names[name] = builder.Placeholder(name=name, dtype=inputs[name].dtype, shape=shape)
        else:
            last = execute(line, names)
    graph_def = tf.GraphDef.FromString(b"".join(encode_graph(module)))
    graph_def.versions.producer = PRODUCER
    return Built(graph_def, inputs, [value.name for value in tf.nest.flatten(last)])


def execute(line, names):
    [statement] = ast.parse(line).body
    expression = compile(ast.Expression(statement.value), line, "eval")
    result = eval(expression, names)
    if isinstance(result, np.ndarray):
        result = names.builder.constant(result)
    for target in getattr(statement, "targets", ()):
        if isinstance(target, ast.Tuple):
            names.update(zip([item.id for item in target.elts], result, strict=True))
        else:
            names[target.id] = result
    return result


def _read_input(declared):
    _, dtype, sizes, _, how, data = declared.groups()
    sizes = [int(n) if n.isdigit() else n.replace("?", "n") for n in re.findall(r"[^, ]+", sizes)]
    result = Input(dtypes.from_name(dtype), sizes)
    if how == "from":
        result.drawn_from = eval(data, dict(_NUMBERS))
    elif how == "is":
        result.values = eval(f"[{data}]", dict(_NUMBERS))
    return result


def draw(given, number, n, m, floats, random):
    dtype = given.dtype
    if given.values is not None:
        return np.asarray(given.values[number % len(given.values)], dtype.numpy)
    shape = [{"n": n, "m": m}.get(size, size) for size in given.sizes]
    if given.drawn_from is not None:
        data = random.choice(given.drawn_from, shape)
    elif dtype.kind in "fc":
        parts = random.choice(floats, [2, *shape]) if floats else random.normal(size=[2, *shape])
        data = parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]
    elif dtype.kind == "S":
        data = random.choice([b"", b"a", b"bc"], shape)
    else:
        data = random.integers(0, 2, shape) if dtype.kind == "b" else random.integers(-9, 9, shape)
    return np.asarray(data).astype(dtype.numpy)
