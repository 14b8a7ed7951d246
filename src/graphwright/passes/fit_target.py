from graphwright.ops.consumers import CONSUMERS, lacks
from graphwright.passes.context import Context
from graphwright.passes.simplify import simplify
from graphwright.targets.cases import replace_cases
from graphwright.targets.equivalents import replace_missing_ops
from graphwright.targets.interface import (
    drop_defaults,
)
from graphwright.targets.lists import adapt_lists, refresh, separate_lists


def fit_target(context: Context) -> None:
    """Write lists, inputs and missing ops as XLA, TFLite or tf2onnx needs them."""
    module, target, log = context.module, context.options.target, context.log
    if target in CONSUMERS:
        drop_defaults(context.item, log)
        refresh(module)
        if lacks(target, "Case"):
            replace_cases(module, log)
        replace_missing_ops(module, target, log)
        adapt_lists(module, target, log)
        if "simplify" not in context.options.skip:
            simplify(context)
        separate_lists(module)
        refresh(module)
