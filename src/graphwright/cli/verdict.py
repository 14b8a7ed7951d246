"""Show what a check found."""

import sys

from graphwright.cli.terminal import print_table, printable
from graphwright.runtime.verdict import Check, OutputCheck

_SENTENCES = {
    "same": "Both models gave the same answers in {runs} runs.",
    "different": "The models differ.",
    "not run": "Nothing was checked.",
}


def print_check(check: Check) -> None:
    if check.outputs:
        print_table(("Output", "Error", "Result"), map(_row, check.outputs), numbers=False)
        print()
    print(_SENTENCES[check.status].format(runs=check.runs), flush=True)
    for warning in check.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def _row(output: OutputCheck) -> tuple[str, str, str]:
    name = f"{output.signature}: {output.name}" if output.signature else output.name
    verdict = output.problem or ("random" if output.is_random else "same")
    return name, f"{output.error:.1e}" if output.error else "0", verdict
