"""The examples in the README and the docs run, and their links resolve."""

import re

import pytest

from cupymix.experiments.config import load_experiments
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    for page in PAGES:
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)):
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=[pytest.mark.gpu] * ("import cupy " in code))


@pytest.mark.parametrize("code", list(examples("python")))
def test_python_examples_pass_their_own_checks(code):
    assert "assert" in code
    for library in re.findall(r"(?m)^import (torch|umap|scanpy)$", code):
        pytest.importorskip(library)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", list(examples("yaml")))
def test_yaml_examples_load(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert load_experiments(tmp_path / "example.yaml")[0].rows > 0


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub names them."""
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_the_readme_leads_to_every_page(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
