"""Unit-level counterfactuals under hidden confounding."""

import lazy_loader

# Loaded now, so that threadpoolctl finds its threads. The names in __init__.pyi load on first use.
from elsewise.base import _core  # noqa: F401

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
