"""Runs the commands of the manual as they are written, each page's in a folder of its own."""

import json
import re
import shlex
import subprocess
import sys

import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
import yaml

from ops.cli import main
from tests.support.manual import PAGES, blocks, commands
from tests.support.project import merged, shop_logs
from tests.support.stored import store_version

SHOWN, CLICKS = shop_logs(minutes=50, per_minute=40, items=5)
SHOWN = SHOWN.rename_columns({"item_id": "video_id", "device": "country", "price": "duration_ms"})
# The example needs data of its own, and test_main_path runs its commands.
RUNNABLE = [
    page for page in PAGES if "examples" not in page.parts and any("freshrank" in c[:1] for c in commands(page))
]


@pytest.fixture
def user(deployment, real_broker, monkeypatch):
    """Has the README's config, but for its broker, topics and ports, and the files that the pages name."""
    own = {name: deployment.settings[name] for name in ("kafka", "monitor", "serve", "publish", "rejects")}
    own |= {stream: {"topic": deployment.topics[stream]} for stream in ("impressions", "clicks")}
    deployment.settings = merged(yaml.safe_load(blocks("README.md", "yaml")[0]), own)
    deployment.change()
    monkeypatch.chdir(deployment.folder)
    for shown, clicks in (("i", "c"), ("impressions", "clicks"), ("may", "may-clicks")):
        pq.write_table(SHOWN, f"{shown}.parquet")
        pq.write_table(CLICKS, f"{clicks}.parquet")
    clicked = pc.is_in(SHOWN["impression_id"], CLICKS["impression_id"])
    csv.write_csv(SHOWN.drop_columns("tags").append_column("click", clicked), "train.csv")
    csv.write_csv(SHOWN.select(["video_id"]), "videos.csv")
    deployment.send(SHOWN, CLICKS)
    return deployment


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_commands_of_a_page_work(user, page, capsys):
    if re.search(r"\b41\b|freshrank serve", page.read_text()):
        store_version(user, user.train(SHOWN, CLICKS), number=41)
    server = None
    for program, *words in commands(page):
        if program == "curl":
            words = [word.replace("localhost:8080", server.url) for word in words]
            assert json.loads(subprocess.check_output(["curl", "--silent", "--noproxy", "*", *words]))["items"]
        elif program == "freshrank" and words[0] in ("run", "serve"):
            server = user.spawn([sys.executable, "-m", "ops", *words])
            server.wait_for_log("published version" if words[0] == "run" else "serving version")
        elif program == "freshrank":
            main(init_elsewhere(user, words) if words[0] == "init" else words)
            assert capsys.readouterr().out, shlex.join(words)


def init_elsewhere(user, words):
    """It would not replace the config that the other commands need."""
    (user.folder / "guessed.yaml").unlink(missing_ok=True)
    ours = {"localhost:9092": user.kafka.address, "views": user.topics["impressions"], "clicks": user.topics["clicks"]}
    return [*(ours.get(word, word) for word in words), "--out", "guessed.yaml"]
