"""docs/reference.md describes all that is public, and its example runs."""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import graphwright
from graphwright import cli
from graphwright.options import Options

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")


@pytest.mark.parametrize("command", cli._COMMANDS)
def test_every_flag_is_described(command):
    parser = argparse.ArgumentParser(add_help=False)
    command.add_arguments(parser)
    flags = {flag for action in parser._actions for flag in action.option_strings}
    assert flags <= set(re.findall(r"-[\w-]+", REFERENCE))


def test_every_public_name_is_described():
    names = {*graphwright.__all__, *inspect.signature(graphwright.optimize).parameters} - {
        "options"
    }
    for record in (Options, graphwright.Check, graphwright.OutputCheck, graphwright.Inspection):
        names |= {field.name for field in dataclasses.fields(record)}
    assert names <= set(re.findall(r"`(\w+)[`(]", REFERENCE))


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", REFERENCE, re.DOTALL)[1])
    assert capsys.readouterr().out.endswith("same\n")
