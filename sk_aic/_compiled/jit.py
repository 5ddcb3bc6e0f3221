"""How kernels are compiled and cached."""

import gc
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from sk_aic._compiled.machine import LEAN_OPTIONS, StepCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, **LEAN_OPTIONS}


def kernel(function: Function) -> Function:
    """A step that is compiled into its callers, and stays plain Python for Python callers."""
    return register_jitable(**_OPTIONS, pipeline_class=StepCompiler)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A compiled function for Python to call."""
    # Numba names its cache files after the function, and sees no edit to what that calls.
    function.__qualname__ += f"_{_source_key()}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no writable folder for the cache
        return numba.njit(nogil=True, **_OPTIONS)(function)


def is_compiled(entry: Any) -> bool:
    """Whether it is loaded, or in the cache."""
    folder = entry.stats.cache_path
    return bool(entry.overloads or (folder and any(Path(folder).glob(f"*{entry.__qualname__}*"))))


def make_ready(entry: Any, arguments: Callable[[], tuple[Any, ...]]) -> None:
    """Load an entry point from the cache, or compile it, for arguments like these."""
    if entry.overloads:
        return
    was_collecting = gc.isenabled()
    gc.disable()  # the compiler makes so many objects that collecting costs a tenth of its time
    try:
        with event.install_listener("numba:compile", _Announcer()):
            entry.compile(tuple(map(numba.typeof, arguments())))
    finally:
        if was_collecting:
            gc.enable()


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _announce() -> None:
    """Once in a process."""
    print("sk-aic: compiling for this machine, which takes seconds, once.", file=sys.stderr)


@cache
def _source_key() -> str:
    """Of the whole package, since a kernel may read a constant from anywhere in it."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
