import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.project import shop_logs

ROOT = Path(__file__).parents[1]


def test_the_wheel_replays_outside_the_checkout_beside_a_users_models_file(project, tmp_path_factory):
    source, installed = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for package in ("featurestore", "models", "ops", "streamer"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", installed, source
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.relative_to(installed) for path in installed.rglob("*.py")} == {
        path.relative_to(source) for path in source.rglob("*.py") if "build" not in path.parts[len(source.parts) :]
    }
    (project.folder / "models.py").write_text("raise SystemExit('the wrong models')")
    impressions, clicks = project.files(*shop_logs(minutes=4))

    arguments = "replay", project.path, "--impressions", impressions, "--clicks", clicks, "--out", "out"
    environment = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.run([installed / "bin/freshrank", *arguments], check=True, cwd=project.folder, env=environment)

    assert "has an AUC of" in (project.folder / "out/report.html").read_text()
    assert list(installed.rglob("*.nbi")) or "NUMBA_CACHE_DIR" in os.environ  # so it was this copy that ran
