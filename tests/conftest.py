import os

import pytest
from hypothesis import settings

from elsewise.base import _core

# For the workers, which share the cores: a thread that spins would take one from another test.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300)
settings.load_profile("quick")


@pytest.fixture(params=_core.available_isas())
def isa(request):
    """Runs a test once on each instruction set that this machine has."""
    before = _core.selected_isa()
    _core.select_isa(request.param)
    yield request.param
    _core.select_isa(before)
