"""The manual's examples run, each page as one script, and its reference is complete."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import elsewise as ew

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\b.*?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block's code, after blank lines that make a traceback name the page's own line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + re.sub(f"(?m)^{block[1]}", "", block[2])
        for block in BLOCK.finditer(text)
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_page_s_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for code in examples(page):
        exec(compile(code, str(page), "exec"), names)
    plt.close("all")


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: elsewise\.(\w+)$", (ROOT / "docs/reference.md").read_text())
    assert set(ew.__all__) <= set(listed)
