"""Every command, model and kind of feature through the command line, on a small and a large log of a news site.

python -m benchmarks.width [--only commands models features]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

from benchmarks.commands import freshrank, watch
from models.networks import NETWORKS
from tests.support.broker import open_broker
from tests.support.deployment import Deployment
from tests.support.project import MINUTE, shop_logs
from tests.support.shapes import as_slates, slate_logs, write_lines

SIZES = {"small": 10_000, "large": 300_000}
MINUTES = 100
EXTRA_FIELDS = 20


def extra_fields(kind: str, rows: int) -> dict:
    rng = np.random.default_rng(0)

    def one() -> pa.Array:
        if kind == "categorical":
            return pa.array([f"value-{n}" for n in range(5000)]).take(rng.zipf(1.3, rows) % 5000)
        if kind == "multi":
            starts = np.concatenate([[0], rng.integers(0, 10, rows).cumsum()]).astype(np.int32)
            return pa.ListArray.from_arrays(starts, rng.zipf(1.3, starts[-1]) % 5000)
        return pa.array(rng.lognormal(0, 2, rows))

    return {f"{kind}_{n}": one() for n in range(EXTRA_FIELDS)}


class Site:
    def __init__(self, deployment: Deployment, rows: int) -> None:
        self.project, self.folder, self.rows = deployment, deployment.folder, rows
        deployment.change(model={"layers": [128, 64]}, join={"window": "5m"})
        self.shop = {"users": rows // 5, "items": 2000, "item_life_ms": 60 * MINUTE, "click_rate": 0.03}
        self.impressions, self.clicks = shop_logs(MINUTES, rows // MINUTES, **self.shop)
        self.files = deployment.files(self.impressions, self.clicks)

    def time(self, name: str, *arguments: object) -> float:
        return watch(freshrank(name, self.project.path, "--quiet", *arguments)).seconds

    def replay(self, *arguments: object, impressions: Path | None = None, clicks: Path | None = None) -> float:
        logs = "--impressions", impressions or self.files[0], "--clicks", clicks or self.files[1]
        return self.time("replay", *logs, "--out", self.folder / "out", *arguments)

    def commands(self):
        folder, logs = self.folder, ("--impressions", self.files[0], "--clicks", self.files[1])
        yield "`init`", watch(freshrank("init", *logs, "--out", folder / "guessed.yaml")).seconds
        yield "`replay`, Parquet", self.replay()
        tags = pc.binary_join(self.impressions["tags"].cast(pa.list_(pa.string())), "|")
        csv.write_csv(self.impressions.set_column(8, "tags", tags), folder / "i.csv")
        yield "`replay`, CSV", self.replay(impressions=folder / "i.csv")
        yield (
            "`replay`, JSON Lines",
            self.replay(impressions=write_lines(folder / "i.jsonl", self.impressions.to_pylist())),
        )
        flat, clicks = slate_logs(minutes=MINUTES, per_minute=self.rows // MINUTES, **self.shop)
        pq.write_table(clicks, folder / "c.parquet")
        slates = {"impressions": write_lines(folder / "s.jsonl", as_slates(flat)), "clicks": folder / "c.parquet"}
        by_slate = "--set", "impressions.slate=items", "--set", "join.key=[impression_id, item_id]"
        yield "`replay`, JSON slates of four", self.replay(*by_slate, **slates)
        yield "`replay`, `eager` labels", self.replay("--set", "join.labels=eager")
        yield "`replay --compare frozen,daily`", self.replay("--compare", "frozen,daily")
        yield "the same with `--no-baselines`", self.replay("--compare", "frozen,daily", "--no-baselines")
        yield (
            "`replay --vary`, four runs",
            self.replay("--vary", "model.name=fm,deepfm", "--vary", "publish.every=1m,10m"),
        )
        yield "`feed`", self.time("feed", *logs)
        yield "`replay`, topics", self.time("replay", "--out", folder / "out")
        yield "`run --once`", self.time("run", "--once")
        yield "again: restore and snapshot", self.time("run", "--once")
        fresh = "--set", "state=other", "--set", "snapshot.every=200ms"
        yield "`run --once`, five snapshots a second", self.time("run", "--once", *fresh)
        yield "`versions`", self.time("versions")
        yield "`export --ids`", self.time("export", "--ids", self.files[0], "--out", folder / "ids.parquet")
        yield "`export --samples`", self.time("export", "--samples", self.files[0], "--out", folder / "rows.parquet")

    def models(self):
        for name in NETWORKS:
            yield f"`{name}`", self.replay("--set", f"model.name={name}")

    def features(self):
        for kind in ("categorical", "numeric", "scaled", "multi"):
            extra = extra_fields(kind, self.rows)
            own = dict(zip(self.impressions.column_names, self.impressions.columns, strict=True))
            pq.write_table(pa.table(own | extra), self.folder / "wide.parquet")
            added = [word for name in extra for word in ("--set", f"features.{name}={kind}")]
            yield (
                f"{EXTRA_FIELDS} more `{kind}` features",
                self.replay(*added, impressions=self.folder / "wide.parquet"),
            )


def main() -> None:
    parts = ["commands", "models", "features"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    only = parser.parse_args().only
    with open_broker() as broker, tempfile.TemporaryDirectory() as scratch:
        if not broker.is_real:
            sys.exit("the benchmarks need a real broker: Docker, or Java 17 and Maven")
        for name in SIZES:
            (Path(scratch) / name).mkdir()
        sites = [Site(Deployment(Path(scratch) / name, broker), rows) for name, rows in SIZES.items()]
        print(
            "| seconds | " + " | ".join(f"{rows:,} impressions" for rows in SIZES.values()) + " |\n| --- | --- | --- |"
        )
        for part in only:
            for (name, small), (_, large) in zip(*(getattr(site, part)() for site in sites), strict=True):
                print(f"| {name} | {small:.1f} | {large:.1f} |", flush=True)
        for site in sites:
            site.project.kafka.delete_topics(site.project.topics.values())
            site.project.close()


if __name__ == "__main__":
    main()
