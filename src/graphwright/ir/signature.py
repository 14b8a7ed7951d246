"""What an op or a function takes and returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphwright.ir.attributes import Attrs
from graphwright.ir.dtypes import DType


class Argument(NamedTuple):
    """One tensor, or a list whose length or types an attribute gives."""

    name: str
    type: DType | None = None
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attr_kinds: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    stateful: bool = False

    def types_of(self, argument: Argument, attrs: Attrs) -> list[DType]:
        """The type of each tensor in an argument. KeyError if a needed attribute is missing."""

        def attr(name: str) -> Any:
            return attrs[name] if name in attrs else self.defaults[name]

        if argument.type_list_attr:
            types = list(attr(argument.type_list_attr))
        else:
            types = [argument.type or attr(argument.type_attr)]
            if argument.number_attr:
                types *= attr(argument.number_attr)
        return [dtype.ref for dtype in types] if argument.is_ref else types

    def input_types(self, attrs: Attrs) -> list[DType]:
        return self._types(self.inputs, attrs)

    def output_types(self, attrs: Attrs) -> list[DType]:
        return self._types(self.outputs, attrs)

    def _types(self, arguments: tuple[Argument, ...], attrs: Attrs) -> list[DType]:
        types: list[DType] = []
        for argument in arguments:
            if argument.type_attr in attrs and not (argument.number_attr or argument.is_ref):
                types.append(attrs[argument.type_attr])  # by far the commonest case
            else:
                types += self.types_of(argument, attrs)
        return types

    def output_labels(self, attrs: Attrs) -> Iterator[str]:
        """How a function body names each output: "argument:index"."""
        for argument in self.outputs:
            for index in range(len(self.types_of(argument, attrs))):
                yield f"{argument.name}:{index}"
