import sys
from pathlib import Path

# `python -m` puts the working folder first, where a user's own models.py would hide our package.
if Path(sys.path[0]) == Path.cwd() != Path(__file__).resolve().parent.parent:
    del sys.path[0]

from ops.cli import main

if __name__ == "__main__":
    main()
