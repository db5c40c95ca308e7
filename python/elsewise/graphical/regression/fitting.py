"""Which outcomes get a regression, and on what.

A count or an amount has no place in a quadratic density, so its regression gives all its answers.
For a real or a yes/no outcome, the regression adds only how an effect varies with the covariates.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elsewise.base.arrays import Floats, Integers
from elsewise.data.design import LEAST_UNITS, Design
from elsewise.data.options import Options
from elsewise.data.roles import Names
from elsewise.data.rows import Rows
from elsewise.data.sampling import draw_rows
from elsewise.graphical.causal.equations import Account
from elsewise.graphical.causal.fitting import find_accounts, has_equations, is_proxied
from elsewise.graphical.causal.moments import Moments
from elsewise.graphical.causal.proxies import control_functions
from elsewise.graphical.marginal.groups import group_series
from elsewise.graphical.marginal.hypotheses import adjusted_for
from elsewise.graphical.regression.model import Link, Regression
from elsewise.graphical.regression.noise import Noise
from elsewise.graphical.regression.predictors import Predictors, Terms, at_sites
from elsewise.graphical.regression.shrinkage import RegressionFit, fit_regression, pooled
from elsewise.spec.families import Logged
from elsewise.spec.unit_fields import Shared

_COMPLETIONS = 8
_MOST_INTERACTIONS = 300
_NOISE_CELLS = 2**14
_ROUNDING = 1e-9  # Of the mean: what encoding may leave of a zero.


@dataclass(frozen=True)
class LogLinear:
    """A count or an amount, whose response is the outcome over `unit`."""

    fits: tuple[RegressionFit, ...]
    """The best, followed by those that the data cannot rule out."""
    unit: float
    noise: Noise

    def given_other_sites(self, rows: Rows) -> Floats:
        """Each cell's mean in the user's units, if its own outcome is not known."""
        regression = self.fits[0].regression
        pieces, seen = regression.pieces(rows), regression.seen(rows)
        means = np.hstack([regression.prior_means(r, regression.predictors(r.x)) for r in pieces])
        cells = regression.response(rows.x)[0] * seen, means * seen
        shape, rate = (1 + regression.frailty * (each.sum(axis=0) - each) for each in cells)
        return means * shape / rate * self.unit


def fit_modifiers(
    design: Design, options: Options, moments: Moments | None, account: Account | None
) -> tuple[RegressionFit, ...]:
    """Those whose effects do vary. A yes/no outcome needs that nothing be hidden.

    Only rows with all their causes count, as draws for blanks would dilute an interaction or
    make one up.
    """
    if not (has_equations(design, options) and _covariates(design, options, account)):
        return ()
    if design.missing:
        rows = design.rows.map(_with_causes, design.varying(design.roles.outcomes.names))
        design = replace(design, rows=rows, units=round(rows.sum(_count_units)), missing=0)
    found, plain = [], _is_plain(design, options)
    for names in _variables(design) if design.units >= LEAST_UNITS else ():
        y = design.encoder.positions(names)
        real, binary = design.supports.gaussian[y].all(), design.supports.binary[y].all()
        if names[0] not in options.logged and (account if real else binary and plain):
            link: Link = "identity" if real else "logit"
            found.append(_fit(moments, [design], options, account, names, link))
    return tuple(fit for fit in found if (fit.regression.coefficients != fit.additive).any())


def fit_log_linear(design: Design, options: Options) -> tuple[LogLinear, ...]:
    """Links between sites, hidden factors and blanks are first found in the outcomes' logs."""
    if not options.logged:
        return ()
    _require_log_linear(design, options)
    encoder, y = design.encoder, design.varying(tuple(options.logged))
    stretch, variables = encoder.scale[y] / encoder.centre[y], list(encoder.variables)
    for owner in encoder.owners[y]:
        variables[owner] = replace(variables[owner], means=(0.0,), deviations=(1.0,))
    logs = replace(
        design,
        encoder=replace(encoder, variables=tuple(variables)),
        rows=design.rows.map(_logs, y, stretch),
    )
    moments = Moments.of(logs, options.seed)
    plain = _is_plain(design, options)
    accounts: Sequence[Account | None] = [None] if plain else find_accounts(moments, options)
    tables = [
        replace(design, rows=each.rows.map(_restored, y, stretch), missing=0)
        for each in moments.completions(_COMPLETIONS)
    ]
    found = []
    for names in _variables(design):
        if family := options.logged.get(names[0]):
            fits = tuple(_fit(moments, tables, options, each, names, "log") for each in accounts)
            unit = float(encoder.centre[fits[0].regression.outcomes].mean())
            found.append(_with_noise(LogLinear(fits, unit, Noise()), tables[0], family))
    return tuple(found)


def _require_log_linear(design: Design, options: Options) -> None:
    roles, (name, family) = design.roles, next(iter(options.logged.items()))
    real = design.supports.gaussian[design.varying(roles.outcomes.names)].all()
    if not (has_equations(design, options) and (real or _is_plain(design, options))):
        raise ValueError(
            f"Outcome {name!r} is {family!r}, which needs either groups, proxies or Shared(), and "
            "no other set or loss. With groups or proxies, the other outcomes must not be bounded."
        )
    for names in _variables(design):
        if len({type(options.logged.get(name)) for name in names}) > 1:
            raise ValueError(f"The outcomes {list(names)} are one group, so need one support.")
    for name in options.logged:
        if not len(design.varying((name,))):
            raise ValueError(f"Outcome {name!r} never varies, so it shows no effect.")


def _is_plain(design: Design, options: Options) -> bool:
    """Whether nothing is hidden, and there are no sites to link."""
    return isinstance(options.unit_fields, Shared) and not design.roles.grouped


def _variables(design: Design) -> list[Names]:
    outcomes = design.roles.outcomes
    return [n for _, n in outcomes.groups] if design.roles.grouped else [*zip(outcomes.names)]


def _with_causes(rows: Rows, y: Integers) -> Rows:
    blank = np.isnan(rows.x)
    rows = replace(rows, x=np.nan_to_num(rows.x), weights=rows.cell_weights * ~blank)
    return rows.take(np.flatnonzero(~np.delete(blank, y, axis=1).any(axis=1)))


def _count_units(rows: Rows) -> float:
    return rows.sizes.sum()


def _logs(rows: Rows, y: Integers, stretch: Floats) -> Rows:
    """log(1 + outcome / its mean), less log 2."""
    x = rows.x.copy(order="F")
    x[:, y] = np.log1p(x[:, y] * stretch / 2)
    return replace(rows, x=x)


def _restored(rows: Rows, y: Integers, stretch: Floats) -> Rows:
    x = rows.x.copy(order="F")
    x[:, y] = 2 * np.expm1(x[:, y]) / stretch
    return replace(rows, x=x)


def _fit(
    moments: Moments | None,
    tables: list[Design],
    options: Options,
    account: Account | None,
    names: Names,
    link: Link,
) -> RegressionFit:
    design, controls = tables[0], np.arange(0)
    span, errors = np.empty((0, 0)), np.empty((0, 0, 0))
    if moments and account and is_proxied(design, options):
        controls, span, errors = control_functions(moments, account)
    y = design.encoder.positions(names)
    predictors = _predictors(design, options, account, y, controls, log=link == "log")
    response = _response(design, options, names, link)
    start = Regression(y, link, response, predictors, np.zeros(len(predictors)))
    fits = [first := fit_regression(start, design, span, errors)]
    start = replace(first.regression, coefficients=first.additive)
    return pooled(fits + [fit_regression(start, table, span, errors) for table in tables[1:]])


def _response(design: Design, options: Options, names: Names, link: Link) -> Terms:
    encoder, sites = design.encoder, len(names)
    y, p = encoder.positions(names), len(encoder.columns)
    exposure = one = np.outer(np.arange(p + 1) == p, np.ones(sites))
    if link == "identity":
        return Terms.of([at_sites(encoder, y, sites), exposure], p, sites)
    if link == "logit":
        family = encoder.variable(names[0]).support
        gap = family.high - family.low
        response = at_sites(encoder, y, sites, unit=gap) - one * family.low / gap
        return Terms.of([response, exposure], p, sites)
    exposure = exposure.copy()
    for site, name in enumerate(names):
        if (column := options.logged[name].exposure) is not None:
            t = encoder.positions([column])
            exposure[:, [site]] = at_sites(encoder, t, 1, unit=encoder.centre[t].item()).toarray()
    response = at_sites(encoder, y, sites, unit=encoder.centre[y].mean())
    return Terms.of([response, exposure], p, sites)


def _covariates(design: Design, options: Options, account: Account | None) -> list[Integers]:
    """Each is a column for every site, or one for all. An exposure is none."""
    roles, encoder = design.roles, design.encoder
    taken = roles.interventions.names + roles.outcomes.names
    taken += tuple(f.exposure for f in options.logged.values() if f.exposure is not None)
    names = adjusted_for(design, options.unit_fields)
    loose = design.varying(roles.used if names is None else names + roles.proxies)
    if account and is_proxied(design, options):
        taken += tuple(
            name for name in roles.proxies if roles.used.index(name) not in account.freed
        )
    series = group_series(design) if roles.grouped else []
    loose = np.setdiff1d(loose, np.concatenate([np.arange(0), *series]))
    skipped = np.isin(np.arange(len(encoder.columns)), encoder.positions(taken)) | encoder.constant
    return [each for each in (*series, *loose[:, None]) if not skipped[each].all()]


def _predictors(
    design: Design,
    options: Options,
    account: Account | None,
    y: Integers,
    controls: Integers,
    *,
    log: bool,
) -> Predictors:
    """Under the `log` link, each site has a level and effects of its own, and covariates bend."""
    encoder, roles, p, sites = design.encoder, design.roles, len(design.correlation), len(y)
    moved = design.varying(roles.interventions.names)
    series = list(moved[:, None])
    if roles.grouped:
        series = [each for each in group_series(design) if np.isin(each, moved).any()]
    own = [at_sites(encoder, each, sites) for each in series]
    spillovers = list(_spillovers(design, account, series, y)) if account and sites > 1 else []
    covariates = _covariates(design, options, account)
    # The covariates that matter most, if not all can modify an effect.
    covariates.sort(key=lambda columns: -np.abs(design.correlation[columns, y]).mean().round(9))
    plain = [at_sites(encoder, columns, sites) for columns in covariates]
    treatments, varies = own + spillovers, [len(columns) > 1 for columns in covariates]
    modifiers = plain[: _MOST_INTERACTIONS // max(len(treatments), 1)]
    level = sparse.csr_array(np.outer(np.arange(p + 1) == p, np.ones(sites)))
    departures = [each * (np.arange(sites) == s) for each in (level, *own) for s in range(1, sites)]
    departures = departures if log else []
    curved = [
        k for k, each in enumerate(covariates) if log and not encoder.supports[each[0]].binary
    ]
    bent = [varies[k] for k in curved]
    varies = [False] + [True] * len(treatments) + varies + [False] * len(departures)
    varies += [True] * (len(treatments) * len(modifiers)) + bent
    hidden = roles.grouped and not isinstance(options.unit_fields, Shared)
    parts = (
        [level, *treatments, *plain, *departures],
        [at_sites(encoder, columns, sites) for columns in controls[:, None]],
        treatments,
        modifiers,
        [plain[k] for k in curved],
    )
    means = np.flatnonzero(np.array(varies) & hidden)
    return Predictors(means, *(Terms.of(each, p, sites) for each in parts))


def _spillovers(
    design: Design, account: Account, series: list[Integers], y: Integers
) -> Iterator[Floats]:
    """For each intervention, the pattern in which the account has it reach other sites."""
    equations, scale = account.equations, design.encoder.scale
    reach = equations.slopes(equations.coefficients) @ equations.spreading
    reach = reach[:, [equations.outcomes.tolist().index(t) for t in y]]
    for columns in series:
        pattern = np.zeros((len(scale) + 1, len(y)))
        pattern[columns] = reach[columns] * ~np.eye(len(y), dtype=bool)
        if (size := np.abs(pattern).max()) > 1e-9 * np.abs(reach[columns]).max():
            yield pattern / size


def _with_noise(model: LogLinear, design: Design, family: Logged) -> LogLinear:
    regression = model.fits[0].regression
    share = _NOISE_CELLS / len(regression.outcomes) / design.units
    rows = draw_rows(design.rows, Rows.itself, min(share, 1), design.units)
    seen, y = regression.seen(rows) > 0, regression.response(rows.x)[0]
    y = np.where(y > _ROUNDING, y * model.unit, 0)
    return replace(model, noise=Noise.fit(family, y[seen], model.given_other_sites(rows)[seen]))
