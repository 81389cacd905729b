"""The examples in the README and the docs run."""

import re

import pytest

from cupymix.experiments.config import load_experiments
from tests.support import ROOT


def examples(language):
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)):
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=[pytest.mark.gpu] * ("import cupy " in code))


@pytest.mark.parametrize("code", list(examples("python")))
def test_python_examples_pass_their_own_checks(code):
    assert "assert" in code
    if "import torch" in code:
        pytest.importorskip("torch")
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", list(examples("yaml")))
def test_yaml_examples_load(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert load_experiments(tmp_path / "example.yaml")[0].rows > 0
