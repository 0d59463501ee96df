"""The simulated shop of docker/compose.yaml, in real time. It is no subcommand, as it must never meet real topics.

python -m ops.shop setup CONFIG --redis HOST:PORT
python -m ops.shop open CONFIG --server URL
"""

import argparse
import json
import time
import urllib.request
from contextlib import closing
from typing import Any

from ops.feast_repo import create_repo
from ops.simulator import Shop
from ops.traffic import Traffic
from streamer.alarms import Alarms
from streamer.config.file import load_config
from streamer.config.settings import Config
from streamer.logs import log_to_stderr
from streamer.secret import reveal
from streamer.units import now_ms

_SHOP = Shop(click_rate=0.2, click_delay_ms=3000)
_STEP_MS, _IMPRESSIONS, _CANDIDATES = 250, 50, 20
_PAST_MS = 120_000  # so that a first version need not be waited for


def set_up(config: Config, redis: str) -> None:
    assert config.feast
    is_new = not config.feast.repo.exists()
    create_repo(config.feast.repo, _SHOP.feast_views(), online_store={"type": "redis", "connection_string": redis})
    with closing(Traffic(config, _SHOP, now_ms() - _PAST_MS, _PAST_MS, _IMPRESSIONS * _PAST_MS // _STEP_MS)) as traffic:
        if is_new:
            traffic.send_a_step()


def keep_open(config: Config, server: str) -> None:
    alarms = Alarms()
    with closing(Traffic(config, _SHOP, now_ms(), _STEP_MS, _IMPRESSIONS)) as traffic:
        while True:
            time.sleep(max(traffic.now_ms + _STEP_MS - now_ms(), 0) / 1000)
            traffic.send_a_step()
            try:
                _rank(config, server, traffic.next_step()[0][:_CANDIDATES].to_pylist())
                alarms.update("server_down", None)
            except OSError as error:
                alarms.update("server_down", str(error))


def _rank(config: Config, server: str, shown: list[dict[str, Any]]) -> None:
    context = {name: shown[0][name] for name in ("user_id", "device")}
    items = [{name: event[name] for name in ("item_id", "price", "tags")} for event in shown]
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {reveal(config.serve.token)}"}
    body = json.dumps({"context": context, "items": items, "top": 5}).encode()
    urllib.request.urlopen(urllib.request.Request(f"{server}/rank", body, headers), timeout=2).close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["setup", "open"])
    parser.add_argument("config")
    parser.add_argument("--redis", default="localhost:6379")
    parser.add_argument("--server", default="http://localhost:8080")
    arguments = parser.parse_args()
    log_to_stderr()
    if arguments.action == "setup":
        set_up(load_config(arguments.config), arguments.redis)
    else:
        keep_open(load_config(arguments.config), arguments.server)


if __name__ == "__main__":
    main()
