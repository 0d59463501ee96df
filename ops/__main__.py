"""The entry point, for `freshrank` and for `python -m ops`."""

import atexit
import gc
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    # Our packages have common names. A user's own models.py may come first on the path, and must not hide them.
    root = Path(__file__).resolve().parent.parent
    for package in ("featurestore", "models", "streamer"):
        spec = find_spec(package)
        if not (spec and spec.origin and Path(spec.origin).resolve().parent == root / package):
            sys.path.insert(0, str(root))

    # At the usual threshold, a third of the time that torch and Feast take to import is spent looking for cycles.
    gc.set_threshold(200_000)

    from ops import cli

    cli.main()
    # Taking those libraries apart again would add half a second to every command.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
