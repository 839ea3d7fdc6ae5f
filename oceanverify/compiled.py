"""Numba compilation with a disk cache that is safe to share and safe to lack."""

import functools
import hashlib
import threading
import types
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numpy.lib.stride_tricks import as_strided

# Enough freedom to vectorise sums, and none to assume that NaN and infinity are absent.
_SUMMING = {"reassoc", "contract", "nsz"}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_compiling = threading.Lock()


def step(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel, whose arithmetic keeps its order."""
    return _piece(function, fastmath={"contract"})


def summing_step(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel whose sums may be reordered."""
    return _piece(function, fastmath=_SUMMING)


def _piece(function: Callable[..., Any], fastmath: Any) -> Any:
    # Without reference counts a slice costs nothing, but a piece must neither allocate nor return
    # an array. Without wrappers compiling is quicker.
    lean: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(fastmath=fastmath, forceinline=True, **lean, **_OPTIONS)(function)


def kernel(function: Callable[..., Any], formula: types.CodeType | None = None) -> Any:
    """Compile a serial function that releases the GIL, on first use for each set of types.

    Numba numbers a function's cache files in order of arrival, so two jobs that compile different
    types at once can load each other's code. Each set of types and processor therefore gets a
    cache name of its own, under which racing jobs write the same thing.

    Given the code of a `formula`, the function calls that wherever it calls its global `formula`,
    which has `ARGUMENTS` arguments.
    """
    versions: dict[tuple[Any, ...], Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        key = tuple(
            (a.dtype, a.ndim, a.flags.num) if type(a) is np.ndarray else type(a) for a in arguments
        )
        if key not in versions:
            with _compiling:
                versions[key] = _compile(function, formula, tuple(map(numba.typeof, arguments)))
        return versions[key](*arguments)

    return call


@functools.cache
def _compile(function: Any, formula: types.CodeType | None, signature: tuple[Any, ...]) -> Any:
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features()
    identity = f"{signature}{processor[0]}{processor[1].flatten()}"
    names = function.__globals__
    if formula:
        identity += f"{formula.co_code!r}{formula.co_consts}{formula.co_names}"
        piece = step(types.FunctionType(formula, {"np": np}))
        names = names | {"formula": piece, "ARGUMENTS": formula.co_argcount}
    copy = types.FunctionType(function.__code__, names)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    try:
        return numba.njit(signature, cache=True, **_OPTIONS)(copy)
    except (RuntimeError, OSError):  # nowhere to write, or no space
        return numba.njit(signature, **_OPTIONS)(copy)


def flat_memory(array: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    """The memory that an array spans, where it starts in there, and its steps, in elements."""
    if not array.flags.aligned:
        array = array.copy()
    size = array.itemsize
    steps = tuple(
        s // size if n > 1 else 0 for s, n in zip(array.strides, array.shape, strict=True)
    )
    if array.flags.c_contiguous:
        flat, start = array.reshape(-1), 0
    else:
        reach = [(n - 1) * step for n, step in zip(array.shape, steps, strict=True)]
        start = -sum(r for r in reach if r < 0)
        lowest = array[tuple(slice(None, None, -1 if step < 0 else 1) for step in steps)]
        flat = as_strided(lowest, (sum(map(abs, reach)) + 1,), (size,))
    flat.flags.writeable = False  # on our own view: one compiled version, and no stray write
    return flat, start, steps
