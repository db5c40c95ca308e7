"""Fails if code that an older x86 processor may run holds instructions of a newer set.

    python tools/check_instruction_sets.py BUILD_DIRECTORY

It reads a CMake build's objects and its unstripped module, with binutils. Two things go wrong
silently: the linker gives an older object a newer one's copy of an inline function, or a kernel
file has a global with a constructor, which runs at import on any processor.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SETS = ("baseline", "avx2", "avx512")
FUNCTION = re.compile(r"[0-9a-f]+ <(.+)>:")
# After any segment or address-size prefix, EVEX starts with 62, and VEX with c4 or c5.
ENCODING = re.compile(r"\s*[0-9a-f]+:\t(?:(?:2e|3e|26|36|64|65|67) )*(62|c4|c5) ")


def output(*command: str | Path) -> list[str]:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def compiled_for(path: Path) -> int:
    return max(
        (i for i, name in enumerate(SETS) if f"elsewise_{name}.dir" in path.parts), default=0
    )


def needs(module: Path) -> dict[str, int]:
    """The newest set in each function that goes beyond the baseline."""
    found: dict[str, int] = {}
    function = ""
    for line in output("objdump", "--disassemble", "--insn-width=15", module):
        if match := FUNCTION.fullmatch(line):
            function = match[1]
        elif match := ENCODING.match(line):
            newest = 2 if match[1] == "62" or "%k" in line else 1
            found[function] = max(found.get(function, 0), newest)
    return found


def faults(build: Path) -> Iterator[str]:
    (module,) = build.glob("_core*.so")
    needed = needs(module)
    if 2 not in needed.values():
        yield f"{module} shows no AVX-512 function. Check an unstripped x86 build."
    for path in build.glob("CMakeFiles/*.dir/**/*.o"):
        own = compiled_for(path)
        for line in output("nm", "--defined-only", "--portability", path):
            symbol, kind = line.split()[:2]
            if kind == "W" and needed.get(symbol, 0) > own:
                name = output("c++filt", symbol)[0]
                yield f"{path} is linked to an {SETS[needed[symbol]]} copy of {name}"
            elif own and symbol.startswith("_GLOBAL__sub_I"):
                yield f"{path} runs {SETS[own]} code at import. Make its globals constexpr."


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
