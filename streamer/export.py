"""`freshrank export`: a version's embeddings as Parquet, for ids or for whole samples."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from featurestore.lookup import OfflineLookup
from featurestore.view import import_feast_lightly
from models.networks import plug_in
from streamer.config.settings import Config
from streamer.config.types import Kind
from streamer.decoding.decoder import stream_fields
from streamer.decoding.encoder import Encoder, Problems, encode_feature
from streamer.decoding.messages import named_columns
from streamer.errors import UserError, suggestion
from streamer.files.log_file import BLOCK_ROWS, LogFile, open_database
from streamer.files.logs import load_logs
from streamer.files.options import Options
from streamer.serving.subscriber import load_version
from streamer.state.store import Store
from streamer.state.versions import Versions
from streamer.summary import make_folder
from streamer.training.live import LiveModel
from streamer.units import now_ms


def export_ids(config: Config, number: int | None, location: str, field: str, out: Path) -> int:
    """For each id in the column `field`: whether it is known, its embedding and its weight. Returns the rows."""
    live = _load(config, number)
    with_ids = [name for name, kind in live.schema.features.items() if kind != "scaled"]
    if field not in with_ids:
        raise UserError(f"the version has no ids for {field!r}; {suggestion(field, with_ids)}")
    # Encoded under the feature's own name, but from the file: this is not a look-up in Feast.
    column = field.rpartition(":")[2]
    kind: Kind = "numeric" if live.schema.features[field] == "numeric" else "categorical"

    def embed(block: pa.Table) -> pa.Table:
        values, problems = block["f0"].combine_chunks(), Problems()
        keys, present = encode_feature(field, kind, values, problems)
        _refuse(block, problems, location)
        rows = np.full(len(block), -1)
        rows[present] = live.model.table.find(keys)
        found = np.zeros((len(block), live.model.width + 1), np.float32)
        found[rows >= 0] = live.model.table.read("embedding", rows[rows >= 0])
        return pa.table(
            {column: values, "known": rows >= 0, "embedding": _nested(found[:, :-1]), "weight": found[:, -1]}
        )

    def load(database: duckdb.DuckDBPyConnection) -> None:
        log = LogFile(location)
        found = log.load(database, "impressions", [column], Options(numeric=config.number_features))
        log.require("impressions", [column], found)

    return _write(map(embed, _blocks(load)), out)


def export_samples(config: Config, number: int | None, location: str, out: Path) -> int:
    """A fields x dim matrix for each impression. Feast's features are as of its time, or of now if it has none."""
    live, time = _load(config, number), config.impressions.time
    if config.feast:
        import_feast_lightly()
    encoder = Encoder(live.schema.features, config.feast, OfflineLookup)
    fields = stream_fields(config, "impressions", encoder.fields)
    optional = *config.impressions.optional, *(name for name in fields if name not in encoder.fields)
    lenient = config.model_copy(
        update={"impressions": config.impressions.model_copy(update={"optional": optional, "label": None})}
    )

    def embed(block: pa.Table) -> pa.Table:
        model = live.model
        columns = named_columns(block, fields)
        samples, problems = encoder.encode(columns, block["time_ms"].fill_null(now_ms()).to_numpy())
        undated = np.flatnonzero(pc.and_(block["time_ms"].is_null(), block["f0"].is_valid()))
        _refuse(block, problems | {int(row): f"{time} is no time" for row in undated[:1]}, location)
        inputs = live.schema.with_crosses(live.rates.attach(model, samples))
        matrices = torch.cat([model.scale(*model.look_up(batch))[0] for batch in model.batches(inputs)]).numpy()
        place = {"position": pc.add(block["position"], 1)} if config.impressions.slate else {}
        table = pa.table({"row": block["origin"], **place, "embeddings": _nested(matrices)})
        return table.replace_schema_metadata({"fields": json.dumps(live.schema.fields)})

    load = partial(load_logs, config=lenient, logs={"impressions": LogFile(location)}, fields={"impressions": fields})
    return _write(map(embed, _blocks(load)), out)


def _load(config: Config, number: int | None) -> LiveModel:
    plug_in(config.model.name, config.folder)
    return load_version(Versions(Store.of(config)), number, torch.device("cpu")).live


def _blocks(load: Callable[[duckdb.DuckDBPyConnection], None]) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory() as scratch, open_database(Path(scratch)) as database:
        load(database)
        yield from map(pa.table, database.sql("FROM impressions").to_arrow_reader(BLOCK_ROWS // 4))


def _refuse(block: pa.Table, problems: Problems, location: str) -> None:
    problems |= {row: block["problem"][row].as_py() for row in np.flatnonzero(block["problem"].is_valid()).tolist()}
    if problems:
        raise UserError(f"{location}, row {block['origin'][min(problems)]}: {problems[min(problems)]}")


def _nested(values: np.ndarray) -> pa.Array:
    array = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _write(tables: Iterator[pa.Table], out: Path) -> int:
    """An earlier file is replaced only by a whole new one."""
    first = next(tables, None)
    if first is None:
        raise UserError("the input has no rows")
    make_folder(out.parent)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        with pq.ParquetWriter(Path(scratch) / "new", first.schema, use_dictionary=False) as writer:
            for table in itertools.chain([first], tables):
                writer.write(table)
        (Path(scratch) / "new").replace(out)
    return pq.read_metadata(out).num_rows
