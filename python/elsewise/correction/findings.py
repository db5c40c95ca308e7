"""What an estimator makes of a block of units, and the posterior's way to find it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.base.arrays import Floats
from elsewise.correction.records import Reader, Records
from elsewise.data.rows import Rows
from elsewise.graphical.missing.imputation import likeliest_labels
from elsewise.solve.posterior import MeasurementModel, RowPosterior
from elsewise.spec.families import Family

_VOTES = 128


@dataclass(frozen=True)
class Findings:
    """`rows` are the units as corrected. The rest have a column for each covariate.

    `errors` and `corrected` are on the encoder's scale, but a category is corrected to the position
    of a label, and its error is that of the 0/1 column for the label that was recorded.
    """

    rows: Rows
    errors: Floats
    chance: Floats
    corrected: Floats


@dataclass(frozen=True)
class PosteriorEstimator:
    model: MeasurementModel

    def find(self, records: Records, reader: Reader) -> Findings:
        encoder, rows = reader.encoder, records.rows
        posterior = self.model.posterior(rows.x, rows.keys, records.suspect)
        summary = posterior.expectations()
        errors, chance, corrected = np.zeros((3, *records.impossible.shape))
        for j, (name, value) in enumerate(zip(reader.covariates, records.written.T, strict=True)):
            columns = encoder.positions([name])
            t = columns[0]
            support, mean = encoder.supports[t], summary.mean[:, t]
            chance[:, j] = summary.chance[:, encoder.owners[t]].clip(0, 1)
            chance[records.impossible[:, j], j] = 1
            if encoder.variable(name).one_hot:
                errors[:, j] = chance[:, j]
                corrected[:, j] = likeliest_labels(
                    encoder.decode(summary.mean[:, columns], columns)
                )
                continue
            errors[:, j] = np.where(records.suspect & ~np.isnan(value), value - mean, 0)
            corrected[:, j] = support.nearest(mean)
            if len(support.levels) > 2:
                unsure = chance[:, j] >= 0.5
                corrected[:, j] = support.nearest(value)
                corrected[unsure, j] = _commonest(posterior[unsure], t, support)
        return Findings(rows.at(summary.mean, posterior), errors, chance, corrected)


def _commonest(posterior: RowPosterior, column: int, support: Family) -> Floats:
    levels = np.array(support.levels)
    votes = sum(x[:, [column]] == levels for x in posterior.draws(_VOTES))
    return levels[np.argmax(votes, axis=1)]
