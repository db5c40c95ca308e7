"""Valid arguments for each function of the core, for n rows and p columns, from a generator."""

from types import SimpleNamespace

import numpy as np

import elsewise as ew
from elsewise.base import _core
from elsewise.spec.families import SupportTable

SUPPORTS = [ew.Real(), ew.Interval(-1, 2), *(ew.Levels(range(k)) for k in (2, 3, 5, 12, 30))]
LOSS_RESULTS = ["cell_gradient", "cell_curvature", "row_value", "row_gradient", "off_support"]
PANEL_RESULTS = ["values", "scores", "standardised", "covariance", "information"]
PANEL_RESULTS += ["prior_score", "mode_score", "gradient", "curvature", "residual", "means"]


def maybe(rng, value):
    return value if rng.random() < 0.5 else None


def some(rng, names):
    return [name for name in names if rng.random() < 0.6]


def keys(rng, n):
    return rng.integers(2**64, size=n, dtype=np.uint64)


def positive(rng, *shape):
    return rng.uniform(0.1, 2, shape)


def bound(rng):
    return rng.choice([0.3, 2, np.inf])


def symmetric(matrix):
    return np.triu(matrix) + np.triu(matrix, 1).T


def supported(rng, n, p, choices):
    """Supports as the core reads them, and (n, p) values on them."""
    supports = [choices[i] for i in rng.integers(len(choices), size=p)]
    x = rng.normal(size=(n, p))
    for t, support in enumerate(supports):
        x[:, t] = (support or ew.Real()).nearest(x[:, t])
    table = SupportTable.of(supports)
    return SimpleNamespace(names=table.names, layout=table.layout, values=table.values), x


def conditionals(rng, n, p, scores=0, choices=(None, *SUPPORTS)):
    table, x = supported(rng, n, p, choices)
    constant, rows = p + scores, []
    for name, _, tables in table.layout:
        fields = np.flatnonzero(rng.random(constant + 1) < rng.choice([0.2, 1]))
        rows.append(
            np.r_[fields, constant + 1 : constant + 2 + tables] if table.names[name] else fields[:0]
        )
    sources = np.concatenate([np.empty(0, np.int64), *rows])
    return x, SimpleNamespace(
        supports=table,
        starts=np.cumsum([0, *map(len, rows)]),
        sources=sources,
        coefficients=np.where(sources == constant + 1, -0.5, rng.normal(0, 0.02, len(sources))),
        basis=rng.normal(size=(p, scores)),
    )


def loss(rng, n, p):
    scores, screening = rng.integers(3), rng.random() < 0.3
    bits = rng.random() < 0.15  # Enough two-level columns for the tables of subset sums.
    p, choices = (p + 60, SUPPORTS[2:3]) if bits else (p, (None, *SUPPORTS[screening:]))
    x, model = conditionals(rng, n, p, scores, choices)
    offset, weights = maybe(rng, rng.normal(size=(n, p))), maybe(rng, positive(rng, n, p))
    wanted = some(rng, LOSS_RESULTS) + ["blocks", "basis_curvature"][: rng.integers(3)]
    return model, x, offset, weights, screening, int(rng.integers(scores + 1)), wanted


def gibbs(rng, n, p):
    x, model = conditionals(rng, n, p)
    offset, free = maybe(rng, rng.normal(size=(n, p))), maybe(rng, rng.random((n, p)).round())
    return model, x, offset, free, keys(rng, n), 7, 3, int(rng.integers(3))


def posterior(rng, n, p):
    categories = rng.random() < 0.3
    x, model = conditionals(rng, n, p, rng.integers(2), SUPPORTS[2:3] if categories else SUPPORTS)
    edges = np.r_[0 : p : 3 if categories else 1, p]
    if categories:
        x[:, np.arange(p) % 3 > 0] = 0
    recorded = np.where(rng.random((n, 1)) < 0.3, np.nan, x)
    suspect, count = rng.random((n, 1)).round(), len(edges) - 1
    chain = keys(rng, n), 7, 3, int(rng.integers(3))
    errors = rng.choice([0, 0.1], count), positive(rng, count, _core.ERROR_BINS)
    tails = positive(rng, count, len(_core.STRETCHES))
    return model, recorded, x, suspect, *chain, edges, *errors, tails


def panel(rng, n, p):
    equations, periods, effects, regressors = 1 + p % 3, 1 + p, rng.integers(4), rng.integers(3)
    table, x = supported(rng, periods * n, equations, SUPPORTS[: rng.choice([1, 5])])
    columns = [*x.T.reshape(equations, periods, n), rng.normal(size=(periods, n))]
    columns[-1][rng.random((periods, n)) < 0.1] = np.nan
    first = effects * (regressors + effects)
    terms = [
        [rng.integers(equations), *rng.integers([-1, 1, first, 0, -1], ends)]
        for ends in [[equations + 1, 4, first + 5, 2, effects]] * rng.integers(8)
    ]
    system = SimpleNamespace(
        supports=table,
        random_effects=[None] * effects,
        averaged=[False] * equations + [rng.random() < 0.5],
        equation_table=np.array([[e, first + e, -1, -1] for e in range(equations)]),
        rolling_order=list(range(equations)),
        log_table=np.ones((equations, 3)),
        term_table=np.array(terms, np.int64).reshape(-1, 6),
    )
    inputs = SimpleNamespace(
        columns=columns,
        active=rng.random((equations, periods, n)) < 0.8,
        regressors=rng.normal(size=(regressors, n)),
        weights=maybe(rng, positive(rng, n)),
        precision=maybe(rng, positive(rng, equations, n)),
        modes=None,
    )
    ends = np.sort(rng.integers(periods + 1, size=(2, n), dtype=np.int32), axis=0)
    spans = SimpleNamespace(ends=ends, order=maybe(rng, rng.permutation(n)))
    parameters = rng.normal(0, 0.2, first + 8 + periods)
    return system, parameters, inputs, spans, rng.normal(size=(effects, n))


def integrate_panel(rng, n, p):
    *model, effects = panel(rng, n, p)
    known, wanted = maybe(rng, effects), PANEL_RESULTS
    rule = maybe(rng, positive(rng, 3, 1 + len(effects))) if known is None else None
    at_mode = known is None and rule is None
    return *model, known, some(rng, wanted + ["linearisation"] * at_mode), rule


def fields(rng, n, p):
    """With weights, and a basis that may have dependent vectors."""
    return rng.normal(size=(n, p)), positive(rng, n, p), rng.integers(-1, 2, (p, 4)).astype(float)


def coupling(rng, p):
    return symmetric(rng.normal(size=(p, p))), symmetric(positive(rng, p, p))


def places(rng, n, p):
    return rng.integers(6, size=(n, p), dtype=np.uint16)


CASES = {
    "loss": loss,
    "gibbs": gibbs,
    "posterior": posterior,
    "integrate_panel": integrate_panel,
    "roll_panel": lambda rng, n, p: (*panel(rng, n, p), maybe(rng, keys(rng, n)), 7, n % 2 == 0),
    "interpolate": lambda rng, n, p: (
        positive(rng, p + 1).cumsum(),
        rng.normal(size=(rng.integers(3), p + 1)),
        rng.normal(size=(2, n)),
    ),
    "fill_gaps": lambda rng, n, p: (rng.choice([1, 2, np.nan], (2, p, n)), n % 2 == 0),
    "gram": lambda rng, n, p: (
        rng.normal(size=(n, p * rng.choice([1, 19]))),
        maybe(rng, rng.normal(size=(n, rng.choice([0, 3, 200])))),
    ),
    "solve_submatrices": lambda rng, n, p: (
        np.eye(p) + 0.5,
        rng.random((n, p)) < rng.choice([0.5, 0.95]),
        positive(rng, n),
        rng.normal(size=(n, rng.integers(3), p)),
        rng.permutation(n)[: n - n // 4],
    ),
    "column_major": lambda rng, n, p: (rng.normal(size=(n, p)),),
    "profile_columns": lambda rng, n, p: (list(rng.normal(size=(p + 1, n))), n),
    "standardise_columns": lambda rng, n, p: (
        list(rng.normal(size=(p, n))),
        n,
        positive(rng, p, 5),
    ),
    "rank_integers": lambda rng, n, p: (rng.integers(-3, p, size=n), -3, p + 3),
    "arrange_rows": lambda rng, n, p: (
        *(rng.integers(end, size=n) for end in (200, p + 1)),
        rng.permutation(p + 1),
        p + 1,
        200,
    ),
    "gather_cells": lambda rng, n, p: (rng.normal(size=(2, 9)), rng.integers(-1, 9, (p, n))),
    "hash_rows": lambda rng, n, p: (rng.normal(size=(n, p)),),
    "number_keys": lambda rng, n, p: (keys(rng, n) % np.uint64(p + 1),),
    **dict.fromkeys(["exp", "expm1", "log", "log1p"], lambda rng, n, p: (positive(rng, n),)),
    "project_on_box": lambda rng, n, p: (rng.normal(size=(n, p)), bound(rng)),
    "project_on_span": lambda rng, n, p: (
        *fields(rng, n, p),
        maybe(rng, rng.integers(4, size=(n, 2))),
        bound(rng),
    ),
    "choose_vectors": lambda rng, n, p: (*fields(rng, n, p), int(rng.integers(1, 5)), bound(rng)),
    "project_on_labels": lambda rng, n, p: (
        *coupling(rng, p),
        symmetric(rng.integers(max(p, 1), size=(p, p))),
        bound(rng),
    ),
    "project_on_row_ball": lambda rng, n, p: (*coupling(rng, p), rng.uniform(0.1, 5), bound(rng)),
    "project_on_max_degree": lambda rng, n, p: (*coupling(rng, p), n % 4, bound(rng)),
    "place_cells": lambda rng, n, p: (
        rng.integers(3, size=(n, p), dtype=np.uint8),
        *rng.normal(size=(2, n, p)),
        positive(rng, n) / 100,
        *positive(rng, 2, p),
        3,
        8,
    ),
    "tally_places": lambda rng, n, p: (places(rng, n, p), positive(rng, n, 1 + n % 6), 6),
    "total_places": lambda rng, n, p: (places(rng, n, p), rng.normal(size=(p, 6, 1 + n % 6))),
    "sparse_errors": lambda rng, n, p: (
        positive(rng, n, p),
        rng.normal(size=(n, p)),
        rng.normal(size=(p, 3)),
        positive(rng, 3),
        int(rng.integers(1, 4)),
    ),
}
