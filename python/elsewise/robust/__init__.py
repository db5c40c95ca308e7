"""Fitting when a share of the rows is arbitrary.

`fit(robust=True)` is the practical route. The estimators named here are those of Prasad,
Srinivasan, Balakrishnan and Ravikumar (2020), which come with proofs and suit small problems.
"""

from elsewise.paper.exhaustive import net, yatracos
from elsewise.paper.interval_mean import interval_mean

__all__ = ["interval_mean", "net", "yatracos"]
