import runpy
from pathlib import Path

from graphwright.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_is_as_accurate_as_stated_before_and_after(tmp_path):
    accuracy = runpy.run_path(str(EXAMPLES / "train_shapes.py"))["accuracy"]
    out = tmp_path / "out"
    assert main(["optimize", str(EXAMPLES / "shapes"), "-o", str(out), "--strict", "--check"]) == 0
    for model in (EXAMPLES / "shapes", out):
        assert f"{accuracy(model):.1%}" in (EXAMPLES / "README.md").read_text()
