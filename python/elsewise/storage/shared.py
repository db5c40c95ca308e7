"""The sections that models of one row a unit and panels have in common."""

from __future__ import annotations

from elsewise.base.absent import Absent, Elsewhere
from elsewise.data.encoding import Encoder
from elsewise.data.variables import Variable
from elsewise.robust.fence import Fence
from elsewise.robust.mixture import Mixture
from elsewise.robust.patterns import Binning, Regression
from elsewise.robust.screen import MixtureScreen, Screen
from elsewise.spec.families import FAMILIES
from elsewise.storage.sections import Each, Fields, OneOf

FAMILY = OneOf.public(*FAMILIES.values())

ENCODER = Fields(
    Encoder,
    variables=Each(
        Fields(
            Variable, "name means deviations labels codes one_hot", support=FAMILY, optional="seen"
        )
    ),
)

SCREEN = Fields(
    Screen,
    "pasted pasted_log_odds cutoff",
    fence=Fields(Fence, "centre scale residuals offsets targets complete"),
    clusters=Fields(
        MixtureScreen,
        "genuine",
        binning=Fields(Binning, "cuts scores owners"),
        mixture=Fields(
            Mixture,
            "tables shares backgrounds",
            regression=Fields(
                Regression, "centre slopes precisions bins_per_unit covariance weight"
            ),
        ),
    ),
)


def is_held(data: object) -> bool:
    """Whether the units' data is in this process, to be saved."""
    return not isinstance(data, Absent | Elsewhere)
