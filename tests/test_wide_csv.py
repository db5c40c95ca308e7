"""The CSV example reads files as spreadsheets write them, or says what is wrong."""

import runpy
import sys
from pathlib import Path

import pytest

import elsewise as ew
from studies import WIDE, wide

SCRIPT = Path(__file__).parents[1] / "examples" / "wide_csv.py"
FRAME = wide(60).rename_axis("id")
PLAIN = FRAME.to_csv()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def on(text, *options):
        (path := tmp_path / "table.csv").write_text(text, encoding="utf-8", newline="")
        roles = ["--id", "id", "--interventions", "a=a?", "--outcomes", "y=y?", "--nothing-hidden"]
        monkeypatch.setattr(sys, "argv", [SCRIPT.name, str(path), *roles, *options])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return on


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), []),
        (PLAIN.replace(",", "\t"), []),
        (PLAIN.replace(",", ", "), []),
        (PLAIN.replace("\n", ",\n") + ",,,,,,,,\n", []),
        (FRAME.to_csv(sep=";", decimal=","), ["--decimal", ","]),
        (f"Report\n{PLAIN}The end\n", ["--skiprows", "1", "--skipfooter", "1"]),
    ],
    ids=["windows", "tabs", "spaces", "empty edges", "decimal comma", "title"],
)
def test_dialects_give_the_clean_answer(run, text, options):
    assert run(text, *options).strip() == ew.fit(FRAME, **WIDE, unit_fields=ew.Shared()).summary()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FRAME.to_csv(sep=";", decimal=","), "numbers as text"),
        (PLAIN + "Total," + ",".join(map(str, FRAME.sum())), "totals"),
        (PLAIN + PLAIN.splitlines()[1], "row 61 is empty or repeated"),
        (PLAIN.replace("y2", "y1"), "'y1' is repeated"),
        (PLAIN.replace(",y2", ""), "Length of header"),
        ("", "delimiter"),
    ],
    ids=["decimal comma", "totals", "repeated id", "repeated name", "short header", "empty"],
)
def test_doubtful_files_are_refused(run, text, message):
    with pytest.raises(SystemExit, match=message):
        run(text)
