import shutil
import subprocess
import sys
from pathlib import Path

import models


def test_a_cached_kernel_follows_a_change_in_a_file_that_it_takes_code_from(tmp_path):
    shutil.copytree(Path(models.__file__).parent, tmp_path / "models", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "user.py").write_text(
        "from models.hashing import mix\nfrom models.jit import kernel\nprint(kernel(lambda n: mix(n, n))(1))\n"
    )

    def run():
        return subprocess.check_output([sys.executable, "-B", "user.py"], cwd=tmp_path)

    before, hashing = run(), tmp_path / "models/hashing.py"
    hashing.write_text(hashing.read_text().replace("np.uint64(31)", "np.uint64(29)"))
    assert run() != before
