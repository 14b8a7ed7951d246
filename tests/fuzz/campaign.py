"""Try many random graphs: `PYTHONPATH=tests python -m fuzz.campaign COUNT [FIRST_SEED]`."""

import multiprocessing
import sys
from collections import Counter

from fuzz.generator import generate
from fuzz.trial import attempt, shrink

_REPORT_EVERY = 500


def _work(stop, results, seed):
    for number in range(seed, stop):
        program = generate(number)
        outcome = attempt(program)
        if outcome.fault:
            small, fault = shrink(program)
            print(f"Seed {number}: {small}\n{fault}\n{dict(attempt(small).rewrites)}\n", flush=True)
        verdict = "faults" if outcome.fault else "agree" if outcome.compared else "never ran"
        counts = {verdict: 1, "runs": outcome.compared, "unstable runs": outcome.unstable}
        results.send((counts, list(outcome.rewrites)))


def main(count, seed=0):
    """TensorFlow aborts on some graphs, so it runs in a process that can be replaced."""
    totals, fired, stop = Counter(), set(), seed + count
    while seed < stop:
        results, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.Process(target=_work, args=(stop, sender, seed), daemon=True)
        worker.start()
        sender.close()
        try:
            while seed < stop:
                counts, rules = results.recv()
                totals.update(counts)
                fired.update(rules)
                seed += 1
                if seed % _REPORT_EVERY == 0 or seed == stop:
                    print(f"Up to seed {seed}: {dict(totals)}, {len(fired)} rules", flush=True)
        except EOFError:
            print(f"Seed {seed} ended the process.", flush=True)
            totals["aborts"] += 1
            seed += 1
        worker.join()
    return bool(totals["faults"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
