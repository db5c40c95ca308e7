"""One small model of each kind, and the files of them that every later version must open.

    python tests/saved_models.py [--unreleased]

writes the files of the current format, their answers, and the fields of every saved class.
"""

import argparse
import dataclasses
import json
import shutil
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import elsewise as ew
from elsewise.storage import schema
from studies import LONG, WIDE, A, Y, long, wide, with_gaps

SAVED = Path(__file__).parent / "saved"
BASIS = np.repeat(np.eye(3), [1, 3, 3], axis=0)
UNITS = 101
DRAWN = ("sample", "interval")  # A later version may draw in another way.


def named():
    frame = wide(UNITS).assign(kind=np.resize(["north", "south", "west"], UNITS))
    frame[A] = frame[A].map({0: "no", 1: "yes"}.get)
    return frame.set_axis(pd.Index([f"unit {i}" for i in range(UNITS)], name="name"))


def dated():
    frame = long(31)
    return frame.assign(id="u" + frame["id"].astype(str), t=pd.Period("2020Q1") + frame["t"])


def spoiled(frame, columns):
    frame.loc[frame.index[:3], columns] += 40
    return frame


def misrecorded():
    frame = wide(UNITS).assign(w=lambda f: (f["v"] + f["y0"] / 2 > 0) * 1.0)
    frame.loc[90:, "v"] += 5
    return frame


def corrected(frame, **options):
    return ew.correct_errors(frame, **WIDE, clean=np.arange(UNITS) < 70, **options).model


FITS = {
    "marginal": lambda: ew.fit(named(), **WIDE),
    "array": lambda: ew.fit(
        wide(UNITS).to_numpy(),
        interventions={"a": [1, 2, 3]},
        outcomes={"y": [4, 5, 6]},
        unit_fields=ew.Subspace(BASIS, bound=2),
        couplings=ew.RowBall(3),
    ),
    "joint": lambda: ew.fit(
        pa.table(wide(UNITS) > 0.5), **WIDE, unit_fields=ew.Box(0.1), method="joint"
    ),
    "missing": lambda: ew.fit(pl.from_pandas(with_gaps(wide(UNITS), ["a1", "y2"])), **WIDE),
    "robust": lambda: ew.fit(spoiled(wide(UNITS), Y), **WIDE, robust=True),
    "corrected": lambda: corrected(misrecorded()),
    "corrected-sparse": lambda: corrected(misrecorded() > 0.5, estimator="sparse", max_errors=1),
    "panel": lambda: ew.fit_panel(with_gaps(dated(), ["y"]).set_index(["id", "t"]), **LONG),
    "panel-binary": lambda: ew.fit_panel(pl.from_pandas(long(31).eval("y = y > 0.5")), **LONG),
    "panel-robust": lambda: ew.fit_panel(spoiled(long(31), "y"), **LONG, robust=True),
}


def numbers(table):
    frame = nw.from_native(table, pass_through=True)
    if frame is table:
        return table
    return frame.select(
        (nw.selectors.numeric() | nw.selectors.boolean()).cast(nw.Float64)
    ).to_numpy()


def answers_for(model, data):
    """Those that need nothing of the units that were fitted. The joint effect needs refits."""
    what_if = model.counterfactual({"a": 1}, data=data)
    found = {
        "mean": what_if.mean,
        "interval": np.array(what_if.interval(0.9)),
        "sample": what_if.sample(1, seed=1),
        "impute": numbers(model.impute(data=data)),
    }
    if data is None or not (isinstance(model, ew.Model) and model.options.joint):
        effect = model.effect({"a": 1}, {"a": 0}, data=data)
        found["effect"] = np.array([effect.estimate, effect.se])
        found |= {"by_unit": numbers(effect.by_unit), "by_time": numbers(effect.by_time)}
    return found


def some_rows(model):
    """The first 18, which are whole units, in reverse."""
    return (model if isinstance(model, ew.Model) else model.panel).table.take(np.arange(18)[::-1])


def answers(model):
    found = answers_for(model, None)
    found |= {f"new {name}": value for name, value in answers_for(model, some_rows(model)).items()}
    if isinstance(model, ew.Model):
        return found | {"coupling": model.coupling, "unit_field": model.unit_field}
    return found | {"same_period": np.array(model.same_period)}


def declared_fields():
    """Each saved class's fields, with their types."""
    return {
        name: {field.name: spelled(field.type) for field in dataclasses.fields(kind)}
        for name, kind in sorted(schema.CLASSES.items())
    }


def spelled(annotation):
    """Only those kept as text are spelled the same way under every Python and NumPy."""
    return annotation if isinstance(annotation, str) else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unreleased", action="store_true", help="replace this format's files")
    folder = SAVED / f"format-{schema.FORMAT}"
    if parser.parse_args().unreleased:
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        parser.error(
            f"Format {schema.FORMAT} has its files. If a release has written it, they must stay: "
            "raise FORMAT and add a migration. If none has, pass --unreleased."
        )
    folder.mkdir(parents=True)
    (folder / "fields.json").write_text(json.dumps(declared_fields(), indent=1) + "\n")
    for name, fit in FITS.items():
        model = fit()
        model.save(folder / f"{name}.elsewise")
        kept = {key: found for key, found in answers(model).items() if not key.endswith(DRAWN)}
        np.savez_compressed(folder / f"{name}.npz", **kept)
        if name in ("marginal", "panel"):
            model.save(folder / f"{name}.no-data.elsewise", keep_data=False)


if __name__ == "__main__":
    main()
