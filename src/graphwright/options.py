"""The choices that shape a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypeAlias, get_args

from graphwright.errors import UsageError

Math: TypeAlias = Literal["exact", "safe", "fast"]
Target: TypeAlias = Literal["portable", "cpu", "xla", "tflite", "onnx"]
ControlFlow: TypeAlias = Literal["functional", "v1", "keep"]
Weights: TypeAlias = Literal["auto", "constants", "variables"]
Xla: TypeAlias = Literal["none", "loops", "small-ops", "all"]

CHOICES: dict[str, tuple[str, ...]] = {
    "math": get_args(Math),
    "target": get_args(Target),
    "control_flow": get_args(ControlFlow),
    "weights": get_args(Weights),
    "xla": get_args(Xla),
}
_LEAST = {"iterations": 1, "min_graph_nodes": 0, "deadline": 0, "unknown_size": 0}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `graphwright.optimize`. docs/reference.md describes each."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    keep: Sequence[str] = ()
    tags: Sequence[str] | None = None
    signatures: Sequence[str] | None = None
    keep_variables: bool = False
    values: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    control_flow: ControlFlow = "functional"
    raise_only: Any = None
    target: Target = "portable"
    math: Math = "safe"
    weights: Weights = "auto"
    xla: Xla | None = None
    """Left out, it is "none", but tuning may choose another."""
    passes: Sequence[str] | None = None
    skip: Sequence[str] = ()
    ignore_noinline: bool = False
    strict: bool = False
    iterations: int | None = None
    min_graph_nodes: int = 0
    deadline: float | None = None
    rewriter_config: Any = None
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    clear_devices: bool = False
    clear_colocation: bool = False
    unknown_size: int | None = None
    assets_dir: str | PathLike[str] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    strip_defaults: bool = False
    write_shapes: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices and (name, self.xla) != ("xla", None):
                raise UsageError(
                    f"{getattr(self, name)!r} is no choice for {name}. Use {', '.join(choices)}."
                )
        if self.xla not in (None, "none") and not self.suits_xla:
            raise UsageError(
                "--xla changes rounding, and only TensorFlow runs its result. Drop it, or use "
                "--math safe with --target portable or cpu."
            )
        for name in ("inputs", "outputs", "keep", "tags", "signatures", "passes", "skip"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, split_names(names))
        for name, least in _LEAST.items():
            number, kind = getattr(self, name), int | float if name == "deadline" else int
            if number is not None and not (isinstance(number, kind) and number >= least):
                raise UsageError(f"{number!r} is no value for {name}. Give {least} or more.")

    @property
    def edits_the_model(self) -> bool:
        """Whether the model changes even if no pass runs."""
        cleared = self.clear_devices or self.clear_colocation
        pinned = self.values or self.shapes or self.unknown_size is not None
        return bool(cleared or pinned or self.assets_dir or self.weights == "variables")

    @property
    def is_converted(self) -> bool:
        """Whether the result is meant for a converter, which knows fewer ops and types."""
        return self.target in ("tflite", "onnx")

    @property
    def suits_xla(self) -> bool:
        return self.math != "exact" and self.target in ("portable", "cpu")

    def allows(self, math: Math) -> bool:
        """Whether a rewrite that needs this much freedom with floats may be made."""
        return CHOICES["math"].index(math) <= CHOICES["math"].index(self.math)


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
