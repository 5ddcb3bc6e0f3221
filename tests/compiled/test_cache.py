"""An upgrade in place must never run the machine code of the version before."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import sk_aic

INNER = """
from typing import NamedTuple
from sk_aic._compiled.jit import kernel

class {name}(NamedTuple):
    value: int

@kernel
def step(box):
    return box.value * {factor}

BOX = {name}(1)
"""
OUTER = """
from sk_aic._compiled.jit import entry_point, make_ready
from sk_aic._inner import BOX, step

@entry_point
def run(box):
    return step(box)

make_ready(run, lambda: (BOX,))
print(run(BOX))
"""


def test_an_edit_to_an_inner_kernel_compiles_afresh(tmp_path):
    package = tmp_path / "sk_aic"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sk_aic.__file__).parent, package, ignore=skipped)
    (package / "__init__.py").write_text("")  # spares importing scikit-learn
    (package / "_outer.py").write_text(OUTER)

    def run(**inner):
        (package / "_inner.py").write_text(INNER.format(**inner))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", "import sk_aic._outer"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout), len(done.stderr.splitlines())

    assert run(name="Box", factor=2) == (2, 1)  # one line says that it compiles
    assert run(name="Box", factor=2) == (2, 0)
    assert run(name="Box", factor=3) == (3, 1)
    assert run(name="Renamed", factor=3) == (3, 1)
