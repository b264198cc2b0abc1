"""Runs the commands and the Python in the guides for text, images and tables."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("guide", ["text", "images", "tables"])
def test_the_examples_run(tmp_path, guide):
    (tmp_path / "datasets").symlink_to(ROOT / "datasets")
    text = (ROOT / "docs" / f"{guide}.md").read_text()
    examples = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    assert examples
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in examples:
        shell = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        subprocess.run([*shell, code], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    outputs = set(re.findall(r"out/\w+", "".join(code for _, code in examples)))
    assert outputs
    assert all((tmp_path / output / "_SUCCESS").exists() for output in outputs)
