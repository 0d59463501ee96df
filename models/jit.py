"""How CPU kernels are compiled: cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import Any

import numba.extending
from numba import njit

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]

kernel: Compiler = njit(cache=True, nogil=True, error_model="numpy")

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning: the gate looks for them.
float_kernel: Compiler = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"}
)

# For helpers in inner loops. They allocate nothing, so they can do without numba's reference counting.
inlined: Compiler = njit(cache=True, forceinline=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]

# numba's stubs describe these as they are outside a kernel, which is not how a kernel uses them.
intrinsic: Compiler = numba.extending.intrinsic
unsigned: Any = numba.uint64
