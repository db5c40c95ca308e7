"""Calls every function of the core, then the first example, on an emulated processor.

python tools/check_emulated.py EXPECTED_INSTRUCTION_SET
"""

import runpy
import sys
from pathlib import Path

import numpy as np

from elsewise.base import _core

CHECKOUT = Path(__file__).resolve().parents[1]

assert _core.selected_isa() == sys.argv[1], _core.selected_isa()
for name, case in runpy.run_path(str(CHECKOUT / "tests" / "binding_cases.py"))["CASES"].items():
    for seed in range(4):
        getattr(_core, name)(*case(np.random.default_rng(seed), 33, 9))

# Emulated arithmetic would take many minutes over the example's full size.
example = (CHECKOUT / "examples" / "network.py").read_text(encoding="utf-8")
assert "USERS = 2000, 20" in example
exec(example.replace("USERS = 2000, 20", "USERS = 64, 6"))
