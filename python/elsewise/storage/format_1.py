"""Rewrites a document of format 1 as one of format 2. Frozen: it imports no model code.

Format 1 lists objects by class, and leaves a vector of parameters unlabelled. So this holds the
rules, constants included, by which its writer laid that vector out.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_PUBLIC = """Real Levels Interval Shared LowRank Subspace SparseCombination Box
Sparse Graph Tied RowBall MaxDegree"""
_RENAMED = {
    "marginal.Uncertainty": {"covariance": "matrix", "blind": "null_space"},
    "panel.Assignment": {"lasting": "absorbing", "rivals": "exclusive"},
    "panel.Estimate": {"uncertainty": "covariance"},
    "panel.Order": {"responses": "slopes"},
    "panel.Screen": {"watches": "outcomes"},
    "robust.Screen": {"rivals": "clusters"},
}


def migrate(records: list[Any], arrays: list[Any]) -> dict[str, Any]:
    """Appends to `arrays`."""
    return _Migration(records, arrays).document


def _pick(fields: dict[str, Any], keys: str) -> dict[str, Any]:
    return {key: fields[key] for key in keys.split()}


class _Migration:
    """Turns each record into a dict of its fields, and `Absent` into None."""

    def __init__(self, records: list[Any], arrays: list[Any]) -> None:
        self.arrays, self.built = arrays, list[Any]()
        for record in records:
            name, renamed = record["class"], _RENAMED.get(record["class"], {})
            fields = {renamed.get(k, k): self.value(v) for k, v in record["fields"].items()}
            if name in _PUBLIC.split():
                fields = {"kind": name} | fields
            elif name == "panel.Fit":
                fields = _panel_fit(fields, self.array)
            self.built.append(None if name == "Absent" else fields)
        kind, model = records[-1]["class"], self.built[-1]
        convert = {"Model": self.rows, "correction.Model": self.rows, "panel.Model": self.panel}
        self.document = convert[kind](model)

    def value(self, packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        kind, *parts = packed
        if kind == "record":
            return self.built[parts[0]]
        parts = [self.value(part) for part in parts]
        if kind in ("tuple", "blocks"):
            return parts
        return parts[0] if kind == "table" else {f"${kind}": parts}

    def array(self, packed: Any) -> Any:
        number, *axes = packed["$array"]
        return self.arrays[number].transpose(axes)

    def added(self, array: Any) -> Any:
        self.arrays.append(array)
        return {"$array": [len(self.arrays) - 1, *range(array.ndim)]}

    def panel(self, old: Any) -> dict[str, Any]:
        model = _pick(old, "seed encoder roles timeline screen")
        model["screen"] = old["screen"] and old["screen"] | {
            "absorbing": [],
            "treated": [],
            "logs": [],
        }
        model["estimate"] = {"kind": "mixed model"} | old["estimate"]
        model["estimate"] |= {"model_based": True, "informed_averages": []}
        data = old["panel"] and _pick(old["panel"], "table")
        return {"kind": "panel", "model": model, "data": data}

    def rows(self, old: Any) -> dict[str, Any]:
        design, best, correction = old["design"], old["estimates"][0], None
        data = old["table"] and _pick(old, "table")
        if "estimator" in old:
            correction = {"covariates": old["doubted"], "clean_column": old["clean_column"]}
            if law := old["estimator"].get("posterior"):
                correction |= {"kind": "posterior"} | _pick(law, "rates sizes tails")
            else:
                correction |= {"kind": "sparse", "max_errors": old["estimator"]["most"]}
        if data and correction:
            data["clean"] = old["clean_mask"]
            if old["clean_mask"] is None and old["clean_column"] is None:
                data["draws"] = [_pick(rows, "x keys weights") for rows in design["rows"]]
        if data and "solution" in best:
            data["unit_fields"] = self.unit_fields(best["solution"]["units"], design["rows"])
        model = _pick(design, "encoder roles") | _pick(old, "options imputing contamination")
        model["moments"] = _pick(design, "units correlation variety missing")
        model |= {"fits": [self.fit(each) for each in old["estimates"]], "correction": correction}
        return {"kind": "one row", "model": model, "data": data}

    def unit_fields(self, units: list[Any], rows: list[Any]) -> dict[str, Any]:
        """From each block's order of keys to the order of the rows."""
        ranks = [np.argsort(np.argsort(self.array(block["keys"]))) for block in rows]
        found = dict.fromkeys(("fields", "losses", "chosen"))
        for key in (key for key in found if units[0]["optima"][key]):
            blocks = zip(units, ranks, strict=True)
            parts = [self.array(block["optima"][key])[rank] for block, rank in blocks]
            found[key] = self.added(np.concatenate(parts))
        return found

    def fit(self, old: Any) -> dict[str, Any]:
        if "solution" in old:
            return {"kind": "joint"} | _pick(old["solution"], "coupling table_weights loss")
        if "inner" in old:
            return self.fit(old["inner"]) | {"field_bounds": [old["low"], old["high"]]}
        layout = old["layout"]
        kinds, knots, tables = self.array(layout["supports"]["layout"]).T
        modelled, binary = kinds != 0, (kinds == 1) & (knots == 2)
        known = self.array(layout["basis"]).shape[1]
        lengths = {
            "field": modelled.sum(),
            "curvature": (modelled & ~binary).sum() * layout["diagonal"],
            "tables": tables.sum() * layout["diagonal"],
            "covariance": known * (known + 1) // 2,
            "loadings": layout["rank"] * modelled.sum(),
        }
        parts = np.split(self.array(old["point"]), np.cumsum(list(lengths.values())))
        terms = {"modelled": self.added(modelled), "gaussian": self.added(kinds == 3)}
        return _pick(old, "parameters notes") | {
            "kind": "marginal",
            "terms": terms | _pick(layout, "diagonal basis rank edges"),
            "coefficients": dict(zip([*lengths, "edges"], map(self.added, parts), strict=True)),
            "covariance": old["uncertainty"],
            "unit_precision": old["unit_step"] and old["unit_step"]["precision"],
            "field_bounds": None,
        }


def _panel_fit(old: Any, array: Any) -> dict[str, Any]:
    design, parameters = old["design"], array(old["parameters"]).tolist()
    table, coefficients, start = _Terms(design, old["order"], array(design["across"])), [], 0
    for name, length in table.lengths.items():
        coefficients.append({"name": name, "values": parameters[start : start + length]})
        start += length
    if start != len(parameters):
        raise ValueError("its parameters do not match its equations")
    return _pick(old, "offset weight") | {
        "order": {key: value for key, value in old["order"].items() if key != "autocorrelated"},
        "design": design | {"links": [], "zeros": [], "late_entry": False},
        "equations": [
            {"kind": kind, "column": column, "at_risk": table.at_risk(kind, column)}
            for kind, column in table.equations
        ],
        "sources": table.sources,
        "random_effects": table.effects,
        "regressors": table.regressors,
        "terms": table.terms,
        "coefficients": coefficients,
        "noise_spreads": old["spreads"],
    }


class _Terms:
    """The equations that format 1 implied by a panel's design and order."""

    def __init__(self, design: Any, order: Any, across: Any) -> None:
        self.design, self.order = design, order
        self.assignments = {each["column"]: each for each in design["assignments"]}
        self.outcomes, self.periods = range(design["outcomes"]), len(design["observed"])
        self.dynamic = [*self.outcomes, *self.assignments]
        self.equations = [("outcome", c) for c in self.outcomes]
        self.equations += [("assignment", c) for c, a in self.assignments.items() if a["modelled"]]
        self.equations += [("restart", c) for c in self.outcomes if order["restarts"]]
        self.effects: list[Any] = []
        for equation in self.equations:
            if not self.assignments.get(equation[1], {}).get("absorbing"):
                self.effects += [("intercept", equation, 0)]
                self.effects += [("loading", equation, k) for k in range(order["factors"])]
        for column, assignment in self.assignments.items():
            if order["slopes"] and assignment["switchers"] >= 20:
                self.effects += [("slope", ("outcome", c), column) for c in self.outcomes]
        self.regressors = self.initial_conditions(across)
        self.sources = [("value", c) for c in range(len(design["supports"]))]
        self.terms: list[Any] = []
        count = len(self.effects)
        self.lengths: dict[Any, int] = {("random effects",): count * (len(self.regressors) + count)}
        for self.equation in self.equations:  # noqa: B020
            kind, column = self.equation
            levels = len(design["supports"][column].get("values", ()))
            shapes = 0 if levels == 2 else levels - 2 if 3 < levels <= 12 else 1
            self.name("shape", self.equation, length=shapes)
            add = {"outcome": self.outcome, "assignment": self.assignment, "restart": self.restart}
            add[kind](column)

    def initial_conditions(self, across: Any) -> list[dict[str, Any]]:
        design, window, rows = self.design, self.order["window"], []

        def add(kind: str, column: int, **others: float) -> None:
            usual = {"age": 0, "span": 1, "scale": 1.0, "centre": 0.0}
            rows.append({"kind": kind, "column": column} | usual | others)

        for column in self.outcomes:
            for age in range(window):
                add("first", column, age=age)
        for column, each in self.assignments.items():
            for age in range(max(window, 1) if each["modelled"] or each["absorbing"] else 0):
                add("first", column, age=age)
            if not each["modelled"] and each["absorbing"]:
                add("ever", column, centre=0.5)
            elif not each["modelled"]:
                add("mean", column)
        modelled = any(each["modelled"] for each in self.assignments.values())
        for column in self.outcomes if window and modelled and design["units"] >= 200 else ():
            if design["supports"][column]["kind"] == "Real":
                add("magnitude", column, span=window, scale=float(across[column]), centre=1.3)
        for column in design["covariates"]:
            add("mean", column)
        if not design["complete"]:
            add("entry", -1, scale=float(self.periods))
        return rows

    def at_risk(self, kind: str, column: int) -> dict[str, Any]:
        def condition(state: str, columns: Any, lags: Any = (0,)) -> dict[str, Any]:
            return {"state": state, "columns": list(columns), "lags": list(lags)}

        covariates, age = self.design["covariates"], self.order["window"]
        periods = [t for t, seen in enumerate(self.design["observed"]) if seen]
        lagged = self.dynamic + (covariates if self.order["autocorrelated"] else [])
        history = [
            condition("seen", [*range(column), *self.assignments, *covariates]),
            condition("seen", lagged, range(1, age + 1)),
        ]
        when, unless = [condition("seen", [column])], []
        if kind == "outcome":
            when += history
        elif kind == "restart":
            unless = history
        else:
            each, age = self.assignments[column], max(age, 1)
            periods = [t for t in periods if each["periods"][t]]
            when = [
                condition("seen", [column, *each["exclusive"]]),
                condition("off", each["exclusive"]),
            ]
            if each["absorbing"]:
                when.append(condition("off" if each["absorbing"] > 0 else "on", [column], [1]))
        return {"periods": periods, "age": age, "when": when, "unless": unless}

    def name(self, *name: Any, length: int = 1) -> Any:
        self.lengths.setdefault(name, length)
        return name

    def term(
        self, *names: Any, source: Any = None, lag: int = 0, effect: Any = None, sign: int = 1
    ) -> None:
        if source and source not in self.sources:
            self.sources.append(source)
        self.terms.append(
            {
                "equation": self.equations.index(self.equation),
                "coefficients": names,
                "source": self.sources.index(source) if source else -1,
                "lag": lag,
                "random_effect": self.effects.index(effect) if effect else -1,
                "sign": sign,
            }
        )

    def couple(self, kind: str, column: int, lag: int = 0) -> Any:
        source = ("value" if kind == "carried" and self.design["complete"] else kind, column)
        self.term(name := self.name("coupling", self.equation, source, lag), source=source, lag=lag)
        return name

    def intercept_and_loadings(self) -> None:
        self.term(effect=("intercept", self.equation, 0))
        for k in range(self.order["factors"]):
            factor = self.name("factor", k, length=self.periods)
            self.term(factor, effect=("loading", self.equation, k))

    def slopes(self, *names: Any, lag: int = 0, sign: int = 1) -> None:
        for effect in self.effects:
            if effect[:2] == ("slope", ("outcome", self.equation[1])):
                self.term(*names, source=("value", effect[2]), lag=lag, effect=effect, sign=sign)

    def history(self, lags: int, *, running: bool, without: int = -1) -> None:
        for column in (column for column in self.dynamic if column != without):
            for lag in range(1, lags + 1):
                self.couple("carried", column, lag)
                if not self.design["complete"] and column in self.outcomes:
                    self.couple("seen", column, lag)
            if running:
                self.couple("running mean", column, 1)
        for column in self.design["covariates"]:
            self.couple("carried", column)

    def outcome(self, own: int) -> None:
        order = self.order
        self.term(self.name("period", self.equation, length=self.periods))
        self.intercept_and_loadings()
        given = *range(own), *self.assignments, *self.design["covariates"]
        current = {column: self.couple("value", column) for column in given}
        self.slopes()
        for column in self.dynamic:
            lags = order["outcome_lags" if column in self.outcomes else "intervention_lags"]
            for lag in range(1, lags + 1):
                self.couple("value", column, lag)
        for lag in range(1, order["outcome_lags"] + 1) if order["autocorrelated"] else ():
            memory = ("coupling", self.equation, ("value", own), lag)
            for column, name in current.items():
                self.term(name, memory, source=("value", column), lag=lag, sign=-1)
            self.slopes(memory, lag=lag, sign=-1)

    def assignment(self, own: int) -> None:
        assignment = self.assignments[own]
        self.term(self.name("period", self.equation, length=self.periods))
        for column in range(len(self.outcomes), own):
            if column not in assignment["exclusive"]:
                self.couple("carried", column)
        if not assignment["absorbing"]:
            self.intercept_and_loadings()
            self.history(2, running=True)
            return
        for effect in (effect for effect in self.effects if effect[1][0] == "outcome"):
            self.term(self.name("selection", self.equation, effect), effect=effect)
            if effect[0] == "loading":
                selection = self.name("factor selection", self.equation, effect[1])
                self.term(("factor", effect[2]), selection, effect=effect)
        lags = min(2, assignment["lead"] - self.order["window"] - 1)
        self.history(lags, running=False, without=own)

    def restart(self, own: int) -> None:
        self.term(self.name("constant", self.equation))
        for lag in (0, 1):
            self.couple("period mean", own, lag)
        self.intercept_and_loadings()
        self.slopes()
        for column in self.assignments:
            self.couple("carried", column)
        self.history(1, running=False)
