import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.project import shop_logs

ROOT = Path(__file__).parents[2]


def test_the_wheel_replays_trains_and_serves_beside_a_users_models_file(deployment, tmp_path_factory):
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
    folder, logs = deployment.folder, shop_logs(minutes=4)
    (folder / "models.py").write_text("raise SystemExit('the wrong models')")
    impressions, clicks = deployment.files(*logs)
    deployment.send(*logs)
    freshrank = "env", f"--chdir={folder}", f"PYTHONPATH={installed}", installed / "bin/freshrank"

    files = "--impressions", impressions, "--clicks", clicks
    subprocess.run([*freshrank, "replay", deployment.path, *files, "--out", "out"], check=True)
    subprocess.run([*freshrank, "run", deployment.path, "--once"], check=True)
    server = deployment.spawn([*freshrank, "serve", deployment.path])
    server.wait_for_log("serving version 1")

    assert "has an AUC of" in (folder / "out/report.html").read_text()
    assert httpx.post(f"{server.url}/rank", json={"items": [{"item_id": 1}]}, trust_env=False).json()["version"] == 1
    assert list(installed.rglob("*.nbi")) or "NUMBA_CACHE_DIR" in os.environ  # so it was this copy that ran
