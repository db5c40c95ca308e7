"""A panel's Gaussian baseline, and the effects that are measured from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from elsewise.directed.gaussian.absorbing import Absorbing
from elsewise.directed.gaussian.adoption import Adoption
from elsewise.directed.gaussian.assignment import WorkingEquation
from elsewise.directed.gaussian.baseline import Baseline
from elsewise.directed.gaussian.conditioning import Covariance
from elsewise.directed.gaussian.departures import Departures
from elsewise.directed.gaussian.estimation import Dropout, GaussianEstimate
from elsewise.directed.gaussian.heterogeneity import Heterogeneity
from elsewise.directed.gaussian.inputs import Inputs
from elsewise.directed.gaussian.modifiers import Modifier
from elsewise.directed.gaussian.prior import KERNELS, Prior
from elsewise.directed.gaussian.process import Process
from elsewise.directed.gaussian.response import Response
from elsewise.directed.gaussian.scales import Scales
from elsewise.directed.gaussian.series import Covariates
from elsewise.directed.gaussian.shocks import Shocks
from elsewise.directed.gaussian.strata import Strata
from elsewise.directed.gaussian.surface import Surface
from elsewise.directed.gaussian.switching import Switching
from elsewise.directed.gaussian.timing import Timing
from elsewise.solve.variance import ClusterSums
from elsewise.storage.mixed_model import DESIGN
from elsewise.storage.sections import Description, Each, Fields, OneOf


class _KernelWeights:
    """By name, so that a kernel which is added later has none."""

    def describe(self, value: Any) -> Description:
        return dict(zip(KERNELS, value.T.tolist(), strict=True))

    def restore(self, saved: Description, **_: Any) -> Any:
        none = np.zeros(len(saved["noise"]))
        return np.column_stack([saved.get(name, none) for name in KERNELS])


_BASELINE = Fields(
    Baseline,
    "courses slopes penalties",
    covariance=Fields(Covariance, "factor"),
    prior=Fields(Prior, "correlation strength", kernels=("weights", _KernelWeights())),
)
_STRATA = Fields(Strata, "labels effects counts concentration")
_PROCESS = Fields(
    Process,
    "units known fixed_covariance course_covariance concentration",
    covariates=Fields(
        Covariates, "varying constant centre scale", optional="tenure_curves", strata=_STRATA
    ),
    baseline=_BASELINE,
    unit_scales=Fields(Scales, "typical freedom"),
    clusters=Fields(ClusterSums, "clusters totals"),
)
_ADOPTION = Fields(Adoption, "rates index centre traits covariance distance")
_HETEROGENEITY = Fields(Heterogeneity, "centre offset slopes slope_covariance variance")
_ABSORBING = Fields(
    Absorbing,
    optional="period_offsets",
    timing=Fields(Timing, "column direction", optional="states"),
    adoption=_ADOPTION,
    shocks=Each(Fields(Shocks, "excess freedom concentration design_effect")),
    surfaces=Each(Fields(Surface, "counts means covariance freedom", heterogeneity=_HETEROGENEITY)),
)
_EQUATION = Fields(
    WorkingEquation,
    "means covariates centres spreads coefficients history sizes reference news shrinkage",
    strata=_STRATA,
)
_RESPONSE = "basis shapes coefficients covariance freedom carry_over confounding instruments"
_SWITCHING = Fields(
    Switching,
    "typical",
    inputs=Fields(
        Inputs,
        "typical_surprises",
        equation=_EQUATION,
        modifiers=Each(Fields(Modifier, "column lag knots features")),
    ),
    responses=Each(Fields(Response, f"{_RESPONSE} sway variations", optional="design_effect")),
    heterogeneity=Each(Each(_HETEROGENEITY)),
    pooled=Each(Fields(Departures, "values covariance freedom")),
)
_NONE = Fields(Dropout, adoption=_ADOPTION)

GAUSSIAN_MODEL = Fields(
    GaussianEstimate,
    design=DESIGN,
    process=_PROCESS,
    effects=OneOf({"absorbing": _ABSORBING, "switching": _SWITCHING, "none": _NONE}),
)
