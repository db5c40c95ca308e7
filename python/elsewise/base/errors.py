"""Errors that are not the fault of one bad argument."""


class ConvergenceError(RuntimeError):
    """A solver stopped short of an optimum, so there is no result to trust."""
