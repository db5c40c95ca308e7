"""How the solver ended, and how well the sampler mixes."""

from __future__ import annotations

from dataclasses import dataclass

from elsewise.report.diagnostics.check import Check
from elsewise.report.diagnostics.subject import Subject


@dataclass(frozen=True, repr=False, eq=False)
class Convergence(Check):
    """A fit that does not converge raises `ConvergenceError`, so this reports how it did."""

    title = "Convergence and mixing"
    relaxation: float
    """The steps in which a chain forgets all but 1/e of its state; zero if none is needed."""
    burn_in: int


def convergence(subject: Subject) -> Convergence:
    run = subject.run()
    verdict = f"{run.solver}. {run.sampler}."
    if run.relaxation:
        verdict += (
            f" A chain has a relaxation time of {run.relaxation:.3g} steps, and runs for "
            f"{run.burn_in} before it is used."
        )
    return Convergence("ok", verdict, run.relaxation, run.burn_in)
