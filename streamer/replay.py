"""`freshrank replay`: the daemon's loop over files."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from featurestore.lookup import OfflineLookup
from streamer.background import BackgroundReader
from streamer.config import Config
from streamer.encoding import Encoder
from streamer.file_source import FileSource, load_logs
from streamer.intake import Intake, Mode, Stretch, decoders_for
from streamer.predictions import Predictions, save_keys
from streamer.summary import make_folder, write_summary
from streamer.tables import LogFile, open_database


def replay(config: Config, impressions: str | Path, clicks: str | Path, out: Path) -> dict[str, Any]:
    """Write summary.json, predictions.parquet and rejects.jsonl to `out`, and return the summary."""
    logs = {"impressions": LogFile(impressions), "clicks": LogFile(clicks)}
    make_folder(out)
    with tempfile.TemporaryDirectory(dir=out, prefix=".replay-") as folder:
        scratch = Path(folder)
        with BackgroundReader(partial(read_files, config, logs, scratch)) as reader:
            from streamer.loop import Loop  # torch loads while the reader opens the files

            predictions = Predictions(scratch)
            loop = Loop(config, predictions.add)
            for stretch in reader:
                loop.advance(stretch)
        predictions.finish(open_database(scratch), scratch / "predictions.parquet")
        # An earlier run's results are replaced only by a whole new set.
        for name in ("predictions.parquet", "rejects.jsonl"):
            (scratch / name).replace(out / name)
    summary = loop.final_summary()
    write_summary(summary, out)
    return summary


def read_files(
    config: Config, logs: dict[str, LogFile], scratch: Path, stopping: Callable[[], bool]
) -> Iterator[Stretch]:
    decoders = decoders_for(config, Encoder(config.kinds, config.feast, OfflineLookup))
    with open_database(scratch) as database, (scratch / "rejects.jsonl").open("w") as rejects:
        load_logs(database, config, logs, {stream: decoder.fields for stream, decoder in decoders.items()})
        save_keys(database, decoders["impressions"].fields, config.join.key, scratch)
        source = FileSource(database, decoders, rejects)
        yield from Intake(config, Mode.REPLAY, decoders, source, stopping).stretches()
