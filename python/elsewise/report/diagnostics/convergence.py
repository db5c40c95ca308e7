"""How the solver ended, and how well the sampler mixes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from elsewise.report import canvas
from elsewise.report.canvas import BLUE, GREY, Axes
from elsewise.report.diagnostics.check import Check
from elsewise.report.diagnostics.subject import Subject


@dataclass(frozen=True, repr=False, eq=False)
class Convergence(Check):
    """A fit that does not converge raises `ConvergenceError`, so this reports how it did."""

    title = "Convergence and mixing"
    relaxation: float
    """The steps in which a chain forgets all but 1/e of its state; zero if none is needed."""
    burn_in: int

    def _draw(self, ax: Axes) -> None:
        if not self.relaxation:
            return super()._draw(ax)
        steps = np.linspace(0, 1.5 * self.burn_in, 200)
        ax.plot(steps, np.exp(-steps / self.relaxation), color=BLUE, label="by the relaxation time")
        ax.axvspan(0, self.burn_in, color=GREY, alpha=0.15, linewidth=0, label="steps discarded")
        ax.set(xlabel="steps of the chain", ylabel="correlation with its start", xlim=0, ylim=0)
        return canvas.legend(ax)


def convergence(subject: Subject) -> Convergence:
    solver, sampler, relaxation, burn_in = subject.run()
    verdict = f"{solver}. {sampler}."
    if relaxation:
        verdict += (
            f" A chain has a relaxation time of {relaxation:.3g} steps, and runs for {burn_in} "
            "before it is used."
        )
    return Convergence("ok", verdict, relaxation, burn_in)
