"""Forget where a model ran when it was saved."""

from graphwright.analysis.call_graph import reference_counts
from graphwright.ir import Module
from graphwright.options import Options


def clear_placement(module: Module, options: Options) -> None:
    if not (options.clear_devices or options.clear_colocation):
        return
    for graph in (module.main, *filter(None, map(module.function, reference_counts(module)))):
        for node in graph.nodes.values():
            if options.clear_devices:
                graph.set_device(node, "")
            if options.clear_colocation and "_class" in node.attrs:
                graph.set_attrs(node, _class=None)
