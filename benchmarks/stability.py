"""Check that models give the same bytes under any hash seed, and that a second run changes nothing.

    python benchmarks/stability.py CASE_FOLDER... [--flags='--target cpu']

Each folder holds a model and its case.json. TensorFlow is not needed.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

RESULT_NAMES = {"saved_model": "model", "metagraph": "model.meta"}


def selection(case):
    if case["format"] == "saved_model":
        return ["--tags", ",".join(case["tags"]), "--signature", case["signature"]]
    flags = ["--outputs", ",".join(case["outputs"] + case.get("init_ops", []))]
    return flags + ["--inputs", ",".join(case["inputs"])] * bool(case["inputs"])


def optimize(model, out, flags, hash_seed):
    """The contents of each file that a run writes."""
    out.parent.mkdir()
    command = [sys.executable, "-m", "graphwright", "optimize", model, "-o", out, *flags]
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    files = (path for path in out.parent.rglob("*") if path.is_file())
    return {path.relative_to(out.parent): path.read_bytes() for path in files}


def faults(folder, flags, scratch):
    case = json.loads((folder / "case.json").read_text())
    model, flags = folder / case["path"], [*selection(case), *flags]
    weights = ["--checkpoint", folder / case["checkpoint"]] if case.get("checkpoint") else []
    name = RESULT_NAMES.get(case["format"], "model.pb")
    outs = [scratch / run / name for run in ("first", "other", "second")]
    try:
        first = optimize(model, outs[0], flags + weights, hash_seed=1)
        if optimize(model, outs[1], flags + weights, hash_seed=2) != first:
            yield "the hash seed changes the result"
        if optimize(outs[0], outs[2], flags, hash_seed=3) != first:
            yield "a second run changes the result"
    except subprocess.CalledProcessError as error:
        yield f"a run fails: {error.stderr.strip()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--flags", default="", help="more flags for `graphwright optimize`")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the results")
    arguments, stable = parser.parse_args(), 0
    for folder in arguments.folders:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(arguments.keep or temporary, folder.name)
            scratch.mkdir(parents=True)
            found = list(faults(folder, ["--strict", *shlex.split(arguments.flags)], scratch))
        print(f"{folder.name:32}{'; '.join(found) or 'stable'}", flush=True)
        stable += not found
    print(f"{stable} of {len(arguments.folders)} are stable.")
    return stable < len(arguments.folders)


if __name__ == "__main__":
    sys.exit(main())
