"""The table of passes, and the driver that runs them to a fixed point and undoes failures."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from graphwright.analysis.calls import callers, private_bodies, scopes
from graphwright.analysis.census import count_ops
from graphwright.errors import GraphwrightError, PassError
from graphwright.ir import Module
from graphwright.ir.verify import BrokenGraphError, verify
from graphwright.item.item import Item
from graphwright.item.placement import clear_placement
from graphwright.log import Log, PassRun
from graphwright.options import Options
from graphwright.passes.bodies import bodies
from graphwright.passes.context import Context
from graphwright.passes.custom import chosen_extensions
from graphwright.passes.dead_branches import dead_branches
from graphwright.passes.finish import begin, finish
from graphwright.passes.flat_rows import flat_rows
from graphwright.passes.freeze import freeze
from graphwright.passes.gradients import gradients
from graphwright.passes.inline import inline
from graphwright.passes.lists import lists
from graphwright.passes.merge_functions import merge_functions
from graphwright.passes.parallel_layers import parallel_layers
from graphwright.passes.prune import prune
from graphwright.passes.raise_ import raise_
from graphwright.passes.recurrent import recurrent
from graphwright.passes.regions import regions
from graphwright.passes.rewriter_config import with_rewriter_config
from graphwright.passes.simplify import simplify
from graphwright.passes.specialize import specialize
from graphwright.passes.stacks import stacks
from graphwright.passes.strip_debug import strip_debug
from graphwright.passes.target import fit_target, hand_over
from graphwright.passes.transposes import transposes
from graphwright.passes.variants import variants
from graphwright.passes.xla_regions import xla_regions
from graphwright.rewrite import Rule
from graphwright.rewrite.bodies import fits
from graphwright.rewrite.rule_set import STEPS, RuleSet
from graphwright.rules import RULES

MAX_ROUNDS = 30


@dataclass(frozen=True)
class Pass:
    run: Callable[[Context], None]
    optional: bool = False
    """It runs only when asked for by name."""
    late: bool = False
    """It starts only once the others have reached a fixed point."""
    once: bool = False
    """It runs once, after the fixed point and before the rules that fuse kernels."""
    closing: bool = False
    """It runs once, after all that could undo its work."""
    last: bool = False
    """It runs once, on the finished model."""
    needed: bool = False
    """It runs even past the deadline, since the output format may depend on it."""

    @property
    def name(self) -> str:
        return self.run.__name__.rstrip("_")

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]


PASSES = (
    Pass(prune, needed=True),
    Pass(variants),
    Pass(strip_debug, optional=True),
    Pass(gradients),
    Pass(bodies),
    Pass(inline),
    Pass(dead_branches),
    Pass(freeze, needed=True),
    Pass(raise_),
    Pass(simplify),
    Pass(transposes),
    Pass(regions),
    Pass(specialize),
    Pass(lists),
    Pass(stacks, late=True),  # many stacks hold shapes, and need no list once those are known
    Pass(parallel_layers, late=True),  # scales go into the weights first
    Pass(recurrent, late=True),  # once the products of the gates are joined
    Pass(flat_rows, late=True),
    Pass(xla_regions, once=True),
    Pass(fit_target, closing=True, needed=True),
    Pass(merge_functions, last=True),
)


def run_pipeline(item: Item, options: Options, log: Log, progress: Callable[[str], None]) -> None:
    options = with_rewriter_config(options, log)
    passes, rules = choose(options)
    if options.min_graph_nodes and count_ops(item.module).total() < options.min_graph_nodes:
        log.note(f"The model has under {options.min_graph_nodes} nodes, so it is not optimized.")
        passes = [entry for entry in passes if entry.needed and item.out_kind != item.model.kind]
    if not passes and not options.edits_the_model and item.out_kind == item.model.kind:
        return  # the model is written back as it came
    early_rules = RuleSet([rule for rule in rules.rules if not rule.late], rules.steps)
    context = Context(item, options, early_rules, log)
    begin(context)
    clear_placement(item.module, options)
    failed: set[Pass] = set()

    def attempt(entry: Pass) -> bool:
        if entry in failed or (not entry.needed and context.is_overdue()):
            return False
        progress(entry.name)
        return _run_pass(entry, context, failed)

    def settle(cycle: list[Pass], quiet: int = 0) -> None:
        """Go round until each pass has had nothing to do. The last `quiet` are known to have."""
        for step in range((options.iterations or MAX_ROUNDS) * len(cycle)):
            if quiet == len(cycle):
                break
            quiet = 0 if attempt(cycle[step % len(cycle)]) else quiet + 1

    early = [e for e in passes if not (e.late or e.once or e.closing or e.last)]
    late = [entry for entry in passes if entry.late]
    settle(early)
    settle(late + early, quiet=len(early))
    for entry in passes:
        if entry.once and attempt(entry):
            settle(late + early)
    if roots := {op for rule in rules.rules if rule.late for p in rule.patterns for op in p.ops}:
        context.rules = rules
        for scope in scopes(item.module):
            scope.graph.touched.update(dict.fromkeys(scope.graph.find(roots)))
        settle([entry for entry in passes if entry.run is simplify])
    for entry in passes:
        if entry.closing:
            attempt(entry)
    progress("finish")
    clear_placement(item.module, options)  # of the templates that were instantiated since
    finish(context)
    for entry in passes:
        if entry.last:
            attempt(entry)
    hand_over(context)
    _verify(item.module)


def choose(options: Options) -> tuple[list[Pass], RuleSet]:
    """The passes and rules that `passes` and `skip` name. Naming a rule implies `simplify`."""
    passes = {entry.name: entry for entry in PASSES}
    known = [*passes, *STEPS, *(rule.name for rule in RULES)]
    custom = chosen_extensions(options, [*known, "default"])
    passes |= {
        n: Pass(run, optional=True) for n, run in custom.items() if not isinstance(run, Rule)
    }
    custom_rules = [rule for rule in custom.values() if isinstance(rule, Rule)]
    defaults = [name for name, entry in passes.items() if not entry.optional]
    named: list[str] = []
    for name in ["default"] if options.passes is None else options.passes:
        named += defaults if name == "default" else [name]
    everything = "simplify" in named

    def wanted(name: str, by_default: bool = True) -> bool:
        return (name in named or (everything and by_default)) and name not in options.skip

    rules = [
        rule
        for rule in (*custom_rules, *RULES)
        if wanted(rule.name, not rule.optional or options.target in rule.default_for)
        and options.target in (rule.targets or [options.target])
    ]
    order = [name for name in named if name in passes]
    if not everything and len(order) < len(named):
        order.append("simplify")
    chosen = [passes[name] for name in order if name not in options.skip]
    return chosen, RuleSet(rules, filter(wanted, STEPS))


def _run_pass(entry: Pass, context: Context, failed: set[Pass]) -> bool:
    module, log = context.module, context.log
    start, edits, before = time.perf_counter(), module.journal.edits, len(module.main)
    rewrites, error = log.rewrites.copy(), None
    try:
        with module.journal.transaction():
            entry.run(context)
            if module.journal.edits != edits:
                _verify(module)
    except (GraphwrightError, MemoryError):
        raise
    except Exception as failure:
        error = f"{type(failure).__name__}: {failure}"
        if context.options.strict:
            whose = "Graphwright" if entry in PASSES else "that extension"
            raise PassError(
                f"The pass {entry.name} failed: {error}. This is a fault in {whose}; run "
                f"without --strict, or with --skip {entry.name}, to go on without it."
            ) from failure
        failed.add(entry)
        log.rewrites = rewrites
        log.note(f"The pass {entry.name} failed and was undone: {error}")
        for scope in scopes(module):  # facts are not journalled, so find them all again
            scope.graph.touched = dict.fromkeys(scope.graph)
    changed = module.journal.edits != edits
    seconds = time.perf_counter() - start
    log.passes.append(PassRun(entry.name, seconds, before, len(module.main), changed, error))
    return changed


def _verify(module: Module) -> None:
    for scope in scopes(module):
        verify(scope.graph)
        for node in callers(scope.graph):
            if not all(fits(node, body) for body in private_bodies(node)):
                raise BrokenGraphError(f"{node} does not fit its bodies")
