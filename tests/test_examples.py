import runpy
import sys
from pathlib import Path

import pandas as pd

import scenarios

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_network_example_beats_ignoring_the_confounder(capsys):
    runpy.run_path(str(EXAMPLES / "network.py"))
    ours, naive = map(float, capsys.readouterr().out.split()[-2:])
    assert ours < 0.18 < naive


def test_the_csv_example_takes_groups(tmp_path, monkeypatch, capsys):
    study, path = scenarios.chain(3000, 6), tmp_path / "wide.csv"
    names = [f"{role}_{t}" for t in range(6) for role in "vay"]
    pd.DataFrame(study.x, columns=names).to_csv(path, index_label="id")
    roles = ["--interventions", "a=a_*", "--outcomes", "y=y_*", "--covariates", "v=v_*"]
    monkeypatch.setattr(sys, "argv", ["wide_csv.py", str(path), "--id", "id", *roles])
    runpy.run_path(str(EXAMPLES / "wide_csv.py"), run_name="__main__")
    found = float(capsys.readouterr().out.split("this model")[1].split()[0])
    assert abs(found - (study.true_means(1) - study.true_means(-1)).mean()) < 0.1
