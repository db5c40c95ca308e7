"""The manual's examples run and give the figures they claim, and its reference is complete."""

import ast
import io
import re
import subprocess
import sys
import tokenize
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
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


def about(value, figure):
    """Within a tenth, or for an effect within one standard error."""
    near = pytest.approx(float(figure), rel=0.1, abs=getattr(value, "se", 0))
    return getattr(value, "estimate", value) == near


def builds_up(values, names, first, limit):
    course = np.asarray(values[0]["estimate"])
    return about(course[0], first) and about(course[-1], limit) and (np.diff(course[:4]) > 0).all()


def regression_gives(values, names, figure):
    others = names["people"].drop(columns="wage").assign(constant=1)
    slopes = np.linalg.lstsq(others, names["people"]["wage"])[0]
    return about(slopes[others.columns.get_loc("training")], figure)


def only_edge(values, names, t, u, size):
    expected = np.zeros(values[0].shape)
    expected[int(t), int(u)] = float(size)
    return np.allclose(np.triu(values[0], 1), expected)


NUMBER = r"(-?\d+(?:\.\d+)?)"
# How to check each way of claiming a figure, given the statement's values and the page's names.
CLAIMS = {
    rf"About {NUMBER}": lambda values, names, figure: about(values[0], figure),
    rf"builds up from {NUMBER} towards {NUMBER}": builds_up,
    rf"a regression gives {NUMBER}": regression_gives,
    rf"Only the edge \((\d+), (\d+)\) is left, at {NUMBER}": only_edge,
    r"(?:is|,) (\(\d+, \d+\))": lambda values, names, shape: all(
        str(value.shape) == shape for value in values
    ),
    r"^# (\[.*\])$": lambda values, names, items: np.allclose(values[0], ast.literal_eval(items)),
}
NO_CLAIM = re.compile(r"\d+% (predictive )?interval|(week|period|year) \d+")


def values_of(statement, names):
    """What a statement that has just run printed, assigned or came to."""
    if isinstance(statement, ast.Assign):
        node = statement.targets[0]
    elif isinstance(node := statement.value, ast.Call) and ast.unparse(node.func) == "print":
        node = ast.Tuple(node.args)
    return [eval(ast.unparse(each), names) for each in getattr(node, "elts", [node])]


def run(code, page, names):
    """Runs a block, and checks every figure in a comment that ends a statement."""
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
    for statement in ast.parse(code).body:
        exec(compile(ast.Module([statement], []), str(page), "exec"), names)
        comment = comments.get(statement.end_lineno, "")
        place = f"{page}:{statement.end_lineno}: {comment}"
        claims = [
            (check, found) for way, check in CLAIMS.items() if (found := re.search(way, comment))
        ]
        assert claims or not re.search(r"\d", NO_CLAIM.sub("", comment)), f"Unchecked at {place}"
        for check, found in claims:
            assert check(values_of(statement, names), names, *found.groups()), f"Untrue at {place}"


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_page_s_examples_run_and_give_their_figures(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for code in examples(page):
        run(code, page, names)
    plt.close("all")


@pytest.mark.parametrize(
    ("code", "fault"), [("print(3)  # About 2.", "Untrue"), ("x = 3  # Roughly 3.", "Unchecked")]
)
def test_a_wrong_or_unchecked_figure_fails(code, fault):
    with pytest.raises(AssertionError, match=fault):
        run(code, "page", {})


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: elsewise\.(\w+)$", (ROOT / "docs/reference.md").read_text())
    assert set(ew.__all__) <= set(listed)


def test_the_site_shows_what_an_example_prints_and_draws(tmp_path):
    (tmp_path / "docs").mkdir()
    blocks = "import matplotlib.pyplot as plt\nx = 6", "print(f'<{x * 7}>')\nplt.plot([x])"
    (tmp_path / "docs/index.md").write_text("".join(f"```python\n{b}\n```\n\n" for b in blocks))
    (tmp_path / "mkdocs.yml").write_text(
        f"INHERIT: {ROOT}/mkdocs.yml\nhooks: [{ROOT}/tools/manual.py]\nnav: [index.md]"
    )
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet"], cwd=tmp_path, check=True)
    page = (tmp_path / "site/index.html").read_text(encoding="utf-8")
    assert page.count("&lt;42&gt;") == page.count("data:image/png") == 1
