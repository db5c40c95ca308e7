import runpy
import subprocess
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import elsewise as ew
import panel_scenarios
import scenarios

ROLES = {"unit": "unit", "time": "time", "outcomes": ["y"], "interventions": ["a"]}
HOSTILE = r'<script>alert("x")</script> $\nosuch{$ &'


@pytest.fixture
def ax():
    return Figure().subplots()


@cache
def long_frame():
    frame = panel_scenarios.staggered(0, units=60, periods=18).frame
    return frame.assign(time=frame.time + 2000).drop(index=39).sample(frac=1, random_state=0)


@cache
def panel():
    return ew.fit_panel(long_frame(), **ROLES, lags=1, factors=0)


@cache
def chain():
    study = scenarios.chain(400, periods=4)
    return study, ew.fit(study.x, **study.known)


def drawn(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_a_panel_path_is_the_units_rows_of_the_counterfactual(ax):
    what_if = panel().counterfactual({"a": 1}, start=2012)
    assert what_if.plot(ax, unit=2, level=0.8) is ax
    own = what_if.to_frame(0.8).query("unit == 2").set_index("time").reindex(range(2000, 2018))
    observed = long_frame().query("unit == 2").set_index("time").y.reindex(own.index)
    np.testing.assert_allclose(drawn(ax)["what-if mean"], own.y.reset_index())
    np.testing.assert_allclose(drawn(ax)["observed"][:, 1], observed)
    assert np.isnan(drawn(ax)["observed"][3, 1])
    assert drawn(ax)["plan differs"][:, 0].tolist() == list(range(2012, 2018))
    top = max(path.vertices[:, 1].max() for path in ax.collections[0].get_paths())
    assert top == pytest.approx(own.y_upper.max())


def test_a_one_row_path_is_the_units_row_of_the_counterfactual(ax):
    study, model = chain()
    what_if = model.counterfactual({"a": study.x[::-1, study.role("a")]})
    ew.plot.paths(what_if, ax, unit=7)
    np.testing.assert_allclose(drawn(ax)["what-if mean"][:, 1], what_if.mean[7])
    np.testing.assert_array_equal(drawn(ax)["observed"][:, 1], study.x[7, study.role("y")])


@pytest.mark.parametrize("name", ["time", "exposure"])
def test_effect_curves_show_the_frames(ax, name):
    effect = panel().effect("observed", {"a": 0})
    getattr(ew.plot, f"effect_by_{name}")(effect, ax)
    expected = getattr(effect, f"by_{name}")[[name, "estimate"]]
    np.testing.assert_allclose(drawn(ax)["effect"], expected)


@pytest.mark.parametrize("units", [range(5), None])
def test_unit_effects_are_sorted(ax, units):
    effect = chain()[1].effect({"a": 1}, {"a": -1}, units=units)
    ew.plot.unit_effects(effect, ax)
    np.testing.assert_allclose(drawn(ax)["unit's effect"][:, 1], np.sort(effect.by_unit.estimate))


def test_the_heat_map_is_the_standardised_coupling(ax):
    study, model = chain()
    ew.plot.coupling(model, ax, columns=[2, 1, 5])
    expected = model.coupling * np.outer(study.x.std(axis=0), study.x.std(axis=0))
    np.testing.assert_allclose(ax.images[0].get_array(), expected[np.ix_([2, 1, 5], [2, 1, 5])])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "1", "5"]


def test_a_panels_heat_map_names_its_lags(ax):
    ew.plot.coupling(panel(), ax)
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert names[:2] == ["y, lag 1", "a"]
    assert ax.images[0].get_array()[0, 1] > 0


def test_the_schedule_shows_every_cell_with_early_adopters_first(ax):
    cells = panel().plot(ax).images[0].get_array()
    assert (cells.shape, cells.mask.sum(), cells.sum()) == ((60, 18), 1, long_frame().a.sum())
    assert (np.diff(cells.sum(axis=1)) <= 0).all()


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=18, freq="D", tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=18, freq="Q"),
        [f"2020-01-{day:02}" for day in range(1, 19)],
    ],
)
def test_any_kind_of_time_is_drawn(ax, times):
    frame = long_frame().assign(time=pd.Series(times).iloc[long_frame().time - 2000].array)
    model = ew.fit_panel(frame, **ROLES, lags=0, factors=0)
    model.counterfactual({"a": 0}).plot(ax)
    model.effect({"a": 1}, {"a": 0}).plot(ax)
    ax.figure.draw_without_rendering()
    assert (np.diff(drawn(ax)["effect"][:, 0]) > 0).all()
    np.testing.assert_array_equal(drawn(ax)["effect"][:, 0], drawn(ax)["observed"][:, 0])


@cache
def hostile_results():
    a, y, unit, time = (HOSTILE + letter for letter in "ayut")
    frame = long_frame().query("unit < 12")
    frame = frame.assign(unit=[f"$\\{k}{{$" for k in frame.unit]).set_axis(
        [unit, time, y, a], axis=1
    )
    roles = {"interventions": [a], "outcomes": [y]}
    models = (
        ew.fit_panel(pl.from_pandas(frame), unit=unit, time=time, **roles),
        ew.fit(frame.set_index(unit)[[a, y]], **roles, unit_fields=ew.Shared()),
    )
    return [
        (model, model.counterfactual({a: 0}), model.effect({a: 1}, {a: 0}), model.diagnose())
        for model in models
    ]


@pytest.mark.parametrize("kind", [0, 1])
def test_names_are_never_typeset(kind):
    model, what_if, effect, diagnosis = hostile_results()[kind]
    plots = [(ew.plot.coupling, model), (ew.plot.treated, model), (ew.plot.paths, what_if)]
    plots += [(ew.plot.unit_effects, effect), (ew.plot.effect_by_time, effect)]
    plots += [(ew.plot.check, check) for check in diagnosis]
    shown = []
    for plot, thing in plots:
        figure = plot(thing, Figure().subplots()).figure
        figure.draw_without_rendering()
        shown += [text.get_text() for text in figure.findobj(matplotlib.text.Text)]
    assert any(r"\$" in text for text in shown)
    assert not any("$" in text.replace(r"\$", "") for text in shown)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.pieces.append(text)


@pytest.mark.parametrize("kind", [0, 1])
def test_names_stay_text_in_notebooks(kind):
    model, what_if, effect, diagnosis = hostile_results()[kind]
    for thing in (model, model.summary(), what_if, diagnosis):
        page = Page(thing._repr_html_())
        assert "script" not in page.tags
        assert HOSTILE in "".join(page.pieces)
        assert all(piece.count("$") < 2 for piece in page.pieces)
    assert f"{effect.estimate:.4g}" in Page(effect._repr_html_()).pieces
    assert diagnosis.overlap.verdict in Page(diagnosis.overlap._repr_html_()).pieces


def test_bad_arguments_are_refused(ax):
    model, what_if = chain()[1], panel().counterfactual()
    with pytest.raises(ValueError, match="no unit 99"):
        what_if.plot(ax, unit=99)
    with pytest.raises(ValueError, match="no outcome 'z'"):
        what_if.plot(ax, outcome="z")
    with pytest.raises(TypeError, match="matplotlib Axes, but got 3"):
        what_if.plot(3)
    with pytest.raises(TypeError, match="`effect` returns, but got Model"):
        ew.plot.unit_effects(model, ax)
    with pytest.raises(TypeError, match="its `overlap`"):
        ew.plot.overlap(model.diagnose().placebo, ax)
    with pytest.raises(ValueError, match="fit_panel"):
        ew.plot.effect_by_exposure(model.effect({"a": 1}), ax)
    with pytest.raises(ValueError, match="'z' is not a column"):
        ew.plot.coupling(model, ax, columns=["z"])


def test_a_plot_makes_its_own_figure():
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = ew.plot.placebo(panel().diagnose())
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_matplotlib_is_loaded_only_to_plot_and_its_absence_is_explained(monkeypatch):
    code = "import sys, elsewise.plot; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ModuleNotFoundError, match=r"elsewise\[plot\]"):
        panel().plot()


def test_the_readme_picture_follows_the_truth(tmp_path, monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    monkeypatch.setattr(sys, "argv", ["whatif_picture.py", str(tmp_path / "whatif.png")])
    runpy.run_path(str(Path(__file__).parents[1] / "examples/whatif_picture.py"), None, "__main__")
    lines = drawn(pyplot.gca())
    pyplot.close()
    np.testing.assert_allclose(lines["what-if mean"][-18:], lines["true mean"], atol=1.2)
