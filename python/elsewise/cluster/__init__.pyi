from .panel import DaskPanel
from .table import DaskTable

__all__ = ["DaskPanel", "DaskTable"]
