"""How kernels are compiled."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they run without Numba's reference counting, which would
# otherwise cost more than the arithmetic of a small node.
OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """A step that is compiled into its callers, and stays plain Python for Python callers."""
    return register_jitable(**OPTIONS)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A compiled function for Python to call."""
    # Numba names its cache files after the function, and sees no edit to what that calls.
    function.__qualname__ += f"_{_source_key()}"
    options = {**OPTIONS, "nogil": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no writable folder for the cache
        return numba.njit(**options)(function)


@cache
def _source_key() -> str:
    """Of the whole package, since a kernel may read a constant from anywhere in it."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
