"""The tables and the chart of docs/benchmarks.md, from the corpus and its judge.

    python benchmarks/corpus.py SHARED RESULTS

SHARED holds corpus/ and judge/. Each run's figures go to RESULTS, and a run whose file is
there already is not repeated. Time nothing else meanwhile: all of it takes about half an hour.
"""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

BUILT = Path.home() / ".cache" / "graphwright-corpus" / "built"
SPEED_RUNS = {
    "portable": ("default", "", "#8c9bab"),
    "cpu": ("--target cpu", "--target cpu", "#2f6fb3"),
    "tuned": ("--target cpu --tune", "--target cpu --tune", "#d9822b"),
}
COSTS = {"ops": "Ops left", "seconds": "Time to optimize", "megabytes": "Peak memory"}


def judged(shared, results, name, folders, *arguments):
    path = results / f"{name}.json"
    if not path.exists():
        judge = [sys.executable, shared / "judge" / "judge.py", *folders, *arguments]
        subprocess.run([*judge, "--json", path], stdout=sys.stderr, check=False)
    return json.loads(path.read_text())


def ratios(rows, figure, other):
    pairs = {row["case"]: (row["graphwright"].get(figure), row[other].get(figure)) for row in rows}
    return {case: ours / theirs for case, (ours, theirs) in pairs.items() if ours and theirs}


def print_row(*cells):
    print("|", " | ".join(f"{c:.2f}" if isinstance(c, float) else c for c in cells), "|")


def print_costs(rows):
    print_row("Graphwright / Grappler", "Geometric mean", "Worst")
    print_row("---", "--:", "---")
    for figure, label in COSTS.items():
        found = ratios(rows, figure, "peer")
        worst = max(found, key=found.get)
        print_row(label, statistics.geometric_mean(found.values()), f"{found[worst]:.2f} ({worst})")
    for tool in ("graphwright", "peer"):
        print(f"\n{tool}: {sum('error' not in row[tool] for row in rows)} of {len(rows)} right")
    print(
        "\nMore ops than Grappler:", {k: v for k, v in ratios(rows, "ops", "peer").items() if v > 1}
    )


def print_speeds(latencies, firsts):
    print_row("Model", *(f"`{label}`" for label, _, _ in SPEED_RUNS.values()), "First answer")
    print_row("---", *["--:"] * (len(SPEED_RUNS) + 1))
    columns = [*latencies.values(), firsts]
    for case in firsts:
        print_row(case, *(column.get(case, "failed") for column in columns))
    print_row("**Geometric mean**", *(statistics.geometric_mean(c.values()) for c in columns))


def scaling(shared, results, name, *arguments):
    """For each shape of graph, the seconds and megabytes at 100,000 nodes."""
    path = results / f"{name}.txt"
    if not path.exists():
        command = [sys.executable, shared / "judge" / "scale.py", *arguments]
        path.write_text(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
    found = re.findall(r"(\w+): .* then ([\d.]+) s and (\d+) MB", path.read_text())
    return {shape: (float(seconds), int(megabytes)) for shape, seconds, megabytes in found}


def print_scaling(ours, theirs):
    print_row("Graph", "Seconds", "Grappler's", "Ratio", "MB", "Grappler's")
    print_row("---", *["--:"] * 5)
    for shape, (seconds, megabytes) in ours.items():
        other, memory = theirs[shape]
        print_row(shape, f"{seconds}", f"{other}", seconds / other, f"{megabytes}", f"{memory}")


def chart(latencies):
    """Horizontal bars of latency over the original's, as SVG."""
    left, scale, bar, top = 200, 440, 9, 44
    cases = list(latencies["portable"])
    step = bar * len(SPEED_RUNS) + 9
    bottom = top + step * len(cases)
    parts = ['<rect width="100%" height="100%" fill="white"/>']

    def text(x, y, words, anchor="start"):
        parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>')

    def box(x, y, width, colour, height=bar - 1):
        parts.append(
            f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'
        )

    for tick in (0, 0.25, 0.5, 0.75, 1):
        box(left + tick * scale, top - 6, 1, "black" if tick == 1 else "#ddd", bottom - top + 6)
        text(left + tick * scale, bottom + 14, f"{tick:g}", "middle")
    text(left + scale / 2, bottom + 32, "Latency over the original's; shorter is faster", "middle")
    for row, case in enumerate(cases):
        text(left - 8, top + row * step + 17, case, "end")
    for place, (name, (label, _, colour)) in enumerate(SPEED_RUNS.items()):
        box(left + place * 130, 12, 12, colour)
        text(left + place * 130 + 16, 20, label)
        for row, case in enumerate(cases):
            box(left, top + row * step + place * bar, latencies[name].get(case, 0) * scale, colour)
    size = f'width="{left + scale + 80}" height="{bottom + 42}"'
    font = 'font-family="sans-serif" font-size="12"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )


def main(shared, results):
    results.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, shared / "corpus" / "build.py", BUILT], check=True)
    built = sorted(path.parent for path in BUILT.glob("*/case.json"))
    every = [*sorted((shared / "corpus" / "models").iterdir()), *built]
    speed = [folder for folder in built if '"speed"' in (folder / "case.json").read_text()]
    print_costs(
        judged(shared, results, "all", every, "--tools=graphwright,peer", "--flags=--strict")
    )
    runs = {
        name: judged(shared, results, name, speed, "--speed", f"--flags={flags}")
        for name, (_, flags, _) in SPEED_RUNS.items()
    }
    latencies = {name: ratios(rows, "latency_ms", "original") for name, rows in runs.items()}
    print()
    print_speeds(latencies, ratios(runs["portable"], "first_seconds", "original"))
    (results / "latency.svg").write_text(chart(latencies))
    print()
    print_scaling(scaling(shared, results, "scale"), scaling(shared, results, "peer", "--peer"))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
