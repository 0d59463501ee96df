"""How CPU kernels are compiled: cached on disk, and free of the GIL."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba.extending
from numba import njit
from numba.core.caching import FunctionCache

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]

_SHARED = ("hashing.py", "jit.py", "keymap.py", "vectors.py")  # kernels in other files take code from these
_SHARED_DIGEST = hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED)).hexdigest()


class _Cache(FunctionCache):
    """numba looks only at a kernel's own file. After an upgrade it would run old code from the shared ones."""

    def _index_key(self, *arguments: Any) -> Any:
        return super()._index_key(*arguments), _SHARED_DIGEST


def _compiler(**options: Any) -> Compiler:
    def compile(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = njit(error_model="numpy", **options)(function)
        dispatcher._cache = _Cache(function)
        return dispatcher

    return compile


kernel = _compiler(nogil=True)

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning: the gate looks for them.
float_kernel = _compiler(nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"})

# For helpers in inner loops. They allocate nothing, so they can do without numba's reference counting.
inlined = _compiler(forceinline=True, _nrt=False)

# numba's stubs describe these as they are outside a kernel, which is not how a kernel uses them.
intrinsic: Compiler = numba.extending.intrinsic
unsigned: Any = numba.uint64
