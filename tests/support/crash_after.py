"""Runs the command line, and dies without any clean-up when a given function first returns.

python -m tests.support.crash_after MODULE:NAME ARGUMENTS...
"""

import os
import pkgutil
import signal
import sys

from ops.cli import main

if __name__ == "__main__":
    target = sys.argv[1]
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, name)

    def then_crash(*arguments, **options):
        original(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, then_crash)
    main(sys.argv[2:])
