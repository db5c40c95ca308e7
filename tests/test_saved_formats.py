"""Every kept file, of any format, opens whole and gives its recorded answers."""

import ast
import inspect
import json
import re
import zipfile

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import elsewise as ew
from elsewise.directed import equations
from elsewise.storage import format_1
from elsewise.storage.archive import Archive
from elsewise.storage.files import FORMAT, MIGRATIONS, read_description
from elsewise.storage.sections import Fields
from saved_models import CASES, EQUATIONS, REGRESSIONS, SAVED, VARIANTS, answers, new_answers

EVERY = CASES | VARIANTS | REGRESSIONS
FOLDERS = [SAVED / f"format-{number}" for number in range(1, FORMAT + 1)]
FILES = sorted(SAVED.glob("*/*.elsewise"))


def label(path):
    return f"{path.parent.name}/{path.stem}"


def described(path):
    with path.open("rb") as file:
        return read_description(Archive.read(file, FORMAT))


def assert_recorded_answers(model, path):
    name = path.name.partition(".")[0]
    bare = described(path)["data"] is None
    found = (new_answers if bare else answers)(model, EVERY[name])
    for key, values in np.load(path.with_name(f"{name}.npz")).items():
        if key.startswith("new ") or not bare:  # Another processor rounds in another way.
            assert_allclose(found[key], values, rtol=1e-5, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("path", FILES, ids=label)
def test_a_kept_file_gives_its_recorded_answers_when_saved_again(path, tmp_path):
    ew.load(path).save(tmp_path / "again")
    assert_recorded_answers(ew.load(tmp_path / "again"), path)


@pytest.mark.parametrize("name", [name for name in CASES | VARIANTS if "dask" not in name])
def test_a_migrated_model_is_summarised_diagnosed_and_plotted(name):
    model = ew.load(FOLDERS[0] / f"{name}.elsewise")
    assert "units" in model.summary()
    assert list(model.diagnose(*EVERY[name].plans, **EVERY[name].asked))
    assert model.plot(Figure().subplots()).has_data()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", EQUATIONS)
def test_the_rules_for_new_fits_do_not_move_a_loaded_answer(folder, name, monkeypatch):
    changed = {"_LEAST_UNITS_FOR_MAGNITUDE": 400, "_USUAL_MAGNITUDE": 0.5, "_WORKING_LAGS": 1}
    for constant, value in (changed | {"LEAST_SWITCHERS": 1000, "_Builder": None}).items():
        monkeypatch.setattr(equations, constant, value)
    assert_recorded_answers(ew.load(path := folder / f"{name}.elsewise"), path)


def fit_of(model):
    return model["estimate"]["fit"]


def kinds(model, table):
    return {row["kind"] if "kind" in row else row["name"][0] for row in fit_of(model)[table]}


def assignment(model, number=0):
    return fit_of(model)["design"]["assignments"][number]


REACHED = {
    "array": lambda m: m["fits"][0]["field_bounds"],
    "proxies": lambda m: m["roles"]["proxies"] and len(m["fits"]) > 1,
    "faint-edges": lambda m: m["imputing"],
    "long-rows": lambda m: m["fits"][0]["unit_precision"] is not None,
    "supports": lambda m: m["fits"][0]["coefficients"]["tables"].any(),
    "robust-clusters": lambda m: m["contamination"]["screen"]["clusters"],
    "corrected-column": lambda m: m["correction"]["clean_column"],
    "panel-hundreds": lambda m: "magnitude" in kinds(m, "regressors"),
    "panel-gaps": lambda m: (
        "restart" in kinds(m, "equations") and "entry" in kinds(m, "regressors")
    ),
    "panel-absorbed": lambda m: len(fit_of(m)["design"]["absorbed"]) == 3,
    "panel-factors": lambda m: "factor" in kinds(m, "coefficients"),
    "panel-autocorrelated": lambda m: any(term["sign"] < 0 for term in fit_of(m)["terms"]),
    "panel-staggered": lambda m: {"selection", "factor selection"} <= kinds(m, "coefficients"),
    "panel-withdrawn": lambda m: assignment(m)["absorbing"] < 0 and assignment(m)["modelled"],
    "panel-few-adopters": lambda m: "ever" in kinds(m, "regressors"),
    "panel-few-switchers": lambda m: not assignment(m)["modelled"],
    "panel-categories": lambda m: assignment(m, 1)["exclusive"] and assignment(m, 1)["modelled"],
    "panel-noise-spread": lambda m: fit_of(m)["noise_spreads"],
    "panel-forecasters": lambda m: len(m["estimate"]["forecasters"]) > 1,
    "panel-no-intervention": lambda m: m["estimate"]["covariance"] is None,
    "panel-robust-binary": lambda m: m["screen"]["patterns"],
}


@pytest.mark.parametrize("name", REACHED)
def test_a_file_of_format_1_reaches_the_branch_that_it_is_kept_for(name):
    assert REACHED[name](described(FOLDERS[0] / f"{name}.elsewise")["model"])


def test_every_format_has_its_files_and_a_migration():
    assert set(MIGRATIONS) == set(range(1, FORMAT))
    assert {path.parent for path in FILES} == set(FOLDERS)


def test_the_migration_imports_no_model_code():
    nodes = ast.walk(ast.parse(inspect.getsource(format_1)))
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert not [line for line in imports if re.search(r"elsewise|from \.", line)]


def test_a_file_names_no_private_class():
    def named(value):
        if isinstance(value, dict):
            yield from (str(value.get(key)) for key in ("kind", "class") if key in value)
            value = list(value.values())
        for item in value if isinstance(value, list) else ():
            yield from named(item)

    documents = (zipfile.ZipFile(p).read("model.json") for p in FOLDERS[-1].glob("*.elsewise"))
    classes = {name for name in named(list(map(json.loads, documents))) if not name.islower()}
    assert {"Real", "LowRank"} <= classes <= set(ew.__all__)


def test_a_field_that_its_section_lacks_is_noticed():
    with pytest.raises(TypeError, match=r"Interval.*high.*Changing the format"):
        Fields(ew.Interval, "low")
