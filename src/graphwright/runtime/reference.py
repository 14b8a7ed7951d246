"""The original model's answers, against which any number of candidates can be held."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphwright.analysis import opsets
from graphwright.analysis.census import ops_run_by
from graphwright.analysis.inference import analyse_graph
from graphwright.analysis.roles import declared_sizes
from graphwright.errors import UsageError, did_you_mean
from graphwright.formats.graphdef import find_value
from graphwright.formats.metagraph import Endpoint, TensorSpec
from graphwright.ir import Array, dtypes
from graphwright.item.edits import new_names
from graphwright.item.inputs import INPUT_OPS, pinned_array
from graphwright.item.item import Item
from graphwright.item.selection import find_input, nodes_run_by
from graphwright.ops import signature_of
from graphwright.options import Options
from graphwright.runtime.feeds import SIZES, FeedMaker, Feeds, Input, Sizes, convert_feed
from graphwright.runtime.session import CannotRun, Runnable, Session
from graphwright.runtime.verdict import (
    Check,
    OutputCheck,
    difference,
    form_difference,
    is_inexact,
)

_REPEATS = 2
"""The second run of the same inputs shows whether state still moves."""
_MOST_REPLAYS = 6
_STATE = "(variables)"
_WRITES_FILES = {
    "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "WriteFile", "SaveDataset",
    "SaveDatasetV2", "DatasetToTFRecord", "CreateSummaryFileWriter", "CreateSummaryDbWriter",
}  # fmt: skip


class Key(NamedTuple):
    signature: str
    output: str


Answers: TypeAlias = dict[Key, list[Array]]


@dataclass(frozen=True)
class Trial:
    """One run, in the original's names."""

    signature: str
    feeds: Feeds


class Runner(Protocol):
    """What a comparison needs of a Session."""

    def run(self, fetches: Sequence[str], feeds: Feeds) -> list[Array | None]: ...

    def read_variables(self, names: Iterable[str]) -> dict[str, Array]: ...


class Reference:
    def __init__(
        self,
        original: Runnable,
        item: Item,
        options: Options,
        given: Mapping[str, Any],
        second_size: bool = False,
    ) -> None:
        """`item` must be as it was built, before any pass.

        With `second_size`, made-up inputs of another size follow the given ones.
        """
        self._second_size = second_size
        self.original, self._item, self._options = original, item, options
        main = item.module.main
        analyse_graph(main)
        self._renamed = new_names(item, options)
        pinned = {find_input(item.model, name): v for name, v in options.values.items()}
        self._pinned = {value.name: pinned_array(value, v) for value, v in pinned.items()}
        self._given = self._resolve(given)
        needed = {node for entry in item.entries.values() for node in nodes_run_by(main, entry)}
        self._variables = [node.name for node in main.find(opsets.VARIABLE) if node in needed]
        signatures = filter(None, map(signature_of, ops_run_by(item.module, needed)))
        self._draws_numbers = any("seed" in signature.attr_kinds for signature in signatures)
        self._ignore_hints = False
        self._initial: dict[str, Array] = {}
        self._varied: set[str] = set()
        self._random: set[tuple[Key, int]] = set()
        self._random_sizes: set[Key] = set()
        self._replays = 0
        self.warnings: list[str] = []
        self.trials: list[Trial] = []
        self._expected: Answers = {}
        self._state: dict[str, Array] = {}
        try:
            self._record()
        except CannotRun as reason:
            self.trials.clear()
            self.warnings.append(f"TensorFlow cannot run the original: {reason}")

    def open(self, candidate: Runnable, optimizer: bool = False) -> Session:
        """A session in the state in which the original's started."""
        session = Session(candidate, optimizer, self._ignore_hints)
        session.write_variables(self._initial)
        return session

    def call(self, candidate: Runnable, trial: Trial) -> tuple[list[str], Feeds]:
        """A trial's fetches and feeds under the names that a candidate gives them."""
        fetches, feeds = list(self._outputs(trial.signature).values()), trial.feeds
        if candidate is self.original:
            return fetches, feeds | self._pinned
        names = dict(self._renamed)
        ours = self._item.model.meta.signatures.get(trial.signature, ())
        for old, new in zip(ours, candidate.model.meta.signatures.get(trial.signature, ())):
            names |= {old[key].name: new[key].name for key in old if key in new}
        placeholders = candidate.model.module.main.find(INPUT_OPS)
        open_inputs = {value.name for node in placeholders for value in node.outputs}
        feeds = {name: array for name, array in feeds.items() if name not in self._pinned}
        feeds |= {name: array for name, array in self._pinned.items() if name in open_inputs}
        return [names.get(n, n) for n in fetches], {names.get(n, n): v for n, v in feeds.items()}

    def compare(
        self, candidate: Runnable, tolerance: float | None = None, session: Runner | None = None
    ) -> Check:
        """`session` is a fresh one from `open`, if the caller wants to keep it."""
        if not self.trials:
            return Check(warnings=list(self.warnings))
        try:
            answers, state = self._play(candidate, session)
        except CannotRun as reason:
            failure = f"TensorFlow runs the original but not the result: {reason}"
            return Check(warnings=list(self.warnings), failure=failure)
        expected = dict(self._expected)
        if kept := [name for name in self._state if name in state]:
            expected[Key("", _STATE)] = [self._state[name] for name in kept]
            answers[Key("", _STATE)] = [state[name] for name in kept]
        while True:
            outputs = [
                self._judge(k, v, answers.get(k, []), tolerance) for k, v in expected.items()
            ]
            if not any(output.problem for output in outputs) or not self._replay():
                warnings = [*self.warnings, *self._doubts()]
                return Check(outputs, len(self.trials) * _REPEATS, warnings)

    # Running the original

    def _record(self) -> None:
        if self._item.queue_runners:
            raise CannotRun("it reads from a queue. Name the dequeued tensors with --inputs.")
        try:
            session = Session(self.original)
        except CannotRun:  # old graphs carry hints that today's TensorFlow rejects
            self._ignore_hints = True
            session = Session(self.original, ignore_hints=True)
        with session:
            self._initial = session.initialize_missing(self._variables)
            is_clean = all([self._find_trials(session, key) for key in self._item.entries])
            self._state = session.read_variables(self._variables)
        if self._initial:
            self.warnings.append(
                f"{len(self._initial)} variables have no saved value, so they were initialized."
            )
        if self.trials and not is_clean:  # a run that failed halfway may have changed the state
            self._expected, self._state = self._play(self.original)
        if self.trials and self._draws_numbers:
            self._replay()

    def _find_trials(self, session: Session, signature: str) -> bool:
        """Try inputs until two sizes have worked. False if TensorFlow rejected any."""
        inputs = self._inputs(signature)
        names = {input.value.name for input in inputs}
        fixed = {n: v for n, v in (self._given | self._pinned).items() if n in names}
        maker = FeedMaker(self._item.model, inputs, fixed)
        reasons: list[str] = []
        module = self._item.module
        run = nodes_run_by(module.main, self._item.entries[signature])
        if writers := sorted(ops_run_by(module, run) & _WRITES_FILES):
            self.warnings.append(
                f"{signature or 'The model'} was not run: its {writers[0]} would write files."
            )
            return True

        def attempt(sizes: Sizes, mode: set[Input], maker: FeedMaker = maker) -> bool:
            try:
                trial = Trial(signature, maker.make(sizes, mode))
                self._run(session, self.original, trial, self._expected)
            except CannotRun as reason:
                reasons.append(str(reason))
                return False
            self.trials.append(trial)
            return True

        successes = 0
        for sizes in SIZES if maker.makes_data else SIZES[:1]:
            modes = [set()] if successes else maker.modes()
            successes += any([attempt(sizes, mode) for mode in modes])
            if successes == 2:
                self._varied.add(signature)
                break
        resizable = [i for i in inputs if i.value.name in self._given and _is_open(i)]
        if successes and resizable and self._second_size:
            kept = {name: array for name, array in fixed.items() if not array.ndim}
            other = FeedMaker(self._item.model, inputs, kept | self._pinned)
            batches = {self._given[input.value.name].shape[:1] for input in resizable}
            choices = [sizes for sizes in SIZES if (sizes.batch,) not in batches]
            if not any(attempt(sizes, set(), other) for sizes in choices):
                self.warnings.append("No inputs of a second size could be made up to check with.")
        if not successes:
            which = f"the original's signature {signature}" if signature else "the original"
            advice = " Give it real inputs with --feeds." if len(fixed) < len(inputs) else ""
            self.warnings.append(f"TensorFlow cannot run {which}: {reasons[0]}{advice}")
        return not reasons

    def _play(
        self, runnable: Runnable, session: Runner | None = None
    ) -> tuple[Answers, dict[str, Array]]:
        if session is None:
            with self.open(runnable) as fresh:
                return self._play(runnable, fresh)
        answers: Answers = {}
        for trial in self.trials:
            self._run(session, runnable, trial, answers)
        return answers, session.read_variables(self._variables)

    def _run(self, session: Runner, runnable: Runnable, trial: Trial, answers: Answers) -> None:
        call = self.call(runnable, trial)
        for results in [session.run(*call) for _ in range(_REPEATS)]:
            for label, result in zip(self._outputs(trial.signature), results):
                if result is not None:
                    answers.setdefault(Key(trial.signature, label), []).append(result)

    def _replay(self) -> bool:
        """Run the original afresh, to learn which outputs differ from themselves."""
        if self._replays >= (_MOST_REPLAYS if self._draws_numbers else 1):
            return False
        self._replays += 1
        try:
            answers, state = self._play(self.original)
        except CannotRun:
            return False
        pairs = {key: zip(values, answers[key]) for key, values in self._expected.items()}
        pairs[Key("", _STATE)] = zip(self._state.values(), state.values())
        for key, runs in pairs.items():
            for index, (want, got) in enumerate(runs):
                if difference(want, got, self._options.math == "exact").problem:
                    self._random.add((key, self._run_of(key, index)))
                if want.shape != got.shape:
                    self._random_sizes.add(key)
        return True

    # Judging

    @staticmethod
    def _run_of(key: Key, index: int) -> int:
        """Randomness belongs to a trial: dropout may be on in one and off in the next."""
        return 0 if key.output == _STATE else index // _REPEATS

    def _judge(
        self, key: Key, expected: list[Array], actual: list[Array], tolerance: float | None
    ) -> OutputCheck:
        output = OutputCheck(*key)
        if len(actual) != len(expected):
            output.problem = "it has no value"
        for index, (want, got) in enumerate(zip(expected, actual)):
            if (key, self._run_of(key, index)) in self._random:
                output.is_random = True
                found = form_difference(want, got, sizes=key not in self._random_sizes)
            else:
                found = difference(want, got, self._options.math == "exact", tolerance)
            output.error = max(output.error, found.error)
            output.problem = output.problem or found.problem
        return output

    def _doubts(self) -> Iterator[str]:
        """Why agreement on an output says less than it seems to."""
        found: dict[str, list[str]] = {}
        if random := [key.output for key, _ in sorted(self._random)]:
            found["Random in some runs, where only types and shapes were compared"] = random
        for key, values in self._expected.items():
            if flaw := _flaw(values, key.signature in self._varied):
                found.setdefault(f"{flaw}, so the comparison says little", []).append(key.output)
        for doubt, names in found.items():
            yield f"{doubt}: {', '.join(dict.fromkeys(names))}."

    # Names

    def _endpoint(self, signature: str) -> Endpoint:
        if signature:
            return self._item.model.meta.signatures[signature]
        entry = self._item.entries[signature]
        return Endpoint(
            *({n: TensorSpec(n, dtypes.unknown, None) for n in names} for names in entry)
        )

    def _outputs(self, signature: str) -> dict[str, str]:
        return {label: spec.name for label, spec in self._endpoint(signature).outputs.items()}

    def _inputs(self, signature: str) -> list[Input]:
        model, inputs = self._item.model, []
        shapes = {find_input(model, name): sizes for name, sizes in self._options.shapes.items()}
        for label, spec in self._endpoint(signature).inputs.items():
            value = find_value(model.module.main, spec.name)
            sizes = declared_sizes(value)
            sizes = spec.sizes if sizes is None else sizes
            if (chosen := shapes.get(value)) is not None:
                stated = [-1 if size is None else size for size in chosen]
                sizes = tuple(map(max, stated, sizes or stated))
            if sizes and (size := self._options.unknown_size) is not None:
                sizes = tuple(size if known < 0 else known for known in sizes)
            inputs.append(Input(label, value, sizes))
        return inputs

    def _resolve(self, given: Mapping[str, Any]) -> Feeds:
        inputs = [input for signature in self._item.entries for input in self._inputs(signature)]
        feeds: Feeds = {}
        for name, data in given.items():
            values = [
                i.value for i in inputs if name == i.label or i.value.name in (name, f"{name}:0")
            ]
            if not values:
                known = list(dict.fromkeys(input.label for input in inputs))
                raise UsageError(
                    f"The feed {name!r} is no input.{did_you_mean(name, known)} The inputs are: "
                    f"{', '.join(known) or 'none'}. Add others with --inputs."
                )
            feeds |= {value.name: convert_feed(name, data, value.dtype.base) for value in values}
        return feeds


def _is_open(input: Input) -> bool:
    return input.sizes is None or any(size < 0 for size in input.sizes)


def _flaw(values: list[Array], inputs_varied: bool) -> str | None:
    flat = np.concatenate([value.ravel() for value in values])
    if not flat.size:
        return "Always empty"
    if is_inexact(flat) and np.isnan(flat).mean() > 0.5:
        return "Mostly NaN"
    if not flat.astype(bool).any():
        return "Always zero"
    is_constant = (flat == flat[0]).all() or all(np.array_equal(values[0], v) for v in values)
    return "The same for every input" if inputs_varied and is_constant else None
