"""Show what tuning found."""

from graphwright.cli.terminal import print_table
from graphwright.tuning.outcome import Candidate, Tuning


def print_tuning(tuning: Tuning) -> None:
    if rows := [_row(each) for each in tuning.candidates if each.verdict != "same model"]:
        print_table(("Candidate", "Latency", "Speed", "New shape", "Result"), rows, numbers=False)
        print()
    if (winner := tuning.winner) is None:
        print("Nothing was tuned.")
        return
    gains = [f"{winner.speedup:.2f} times that without tuning"] if winner.flags else []
    gains += [f"{tuning.speedup:.2f} times the original's"] if tuning.speedup else []
    sentences = [
        f"Tuning chose {winner.flags}." if winner.flags else "Tuning found nothing faster."
    ]
    if gains:
        sentences.append(f"The speed is {', and '.join(gains)}.")
    if winner.compile_seconds is not None:
        sentences.append(
            f"XLA compiles for {winner.compile_seconds:.2f} s on each new input shape."
        )
    print(*sentences)


def _row(candidate: Candidate) -> tuple[str, ...]:
    figures = (
        (candidate.latency_ms, "{:.2f} ms"),
        (candidate.speedup, "{:.2f}x"),
        (candidate.compile_seconds, "+{:.2f} s"),
    )
    return (
        candidate.flags or "(as asked)",
        *("" if figure is None else form.format(figure) for figure, form in figures),
        ": ".join(filter(None, (candidate.verdict, candidate.reason)))[:160],
    )
