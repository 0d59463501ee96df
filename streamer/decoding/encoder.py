"""Columns of feature values to samples. Training and serving both go through here."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.lookup import Lookup, Timing
from featurestore.view import View, open_views
from models.hashing import mix_all, name_key
from models.jit import kernel
from models.samples import Samples, number_keys
from streamer.config.sections import FeastConfig
from streamer.config.types import Kind
from streamer.decoding import sql
from streamer.decoding.ids import hash_ids, identify
from streamer.decoding.lists import is_list, split_lists
from streamer.errors import UserError

MAX_LIST_LENGTH = 10_000
_GROUPED = r"\s*-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})\s*"  # not 1,234, which may have a decimal comma
_FLOATS = pa.float32(), pa.float64()
_NO_NUMBER = "('', 'na', 'n/a', '#n/a', 'null', 'none', '\\n', '-')"

Problems = dict[int, str]  # why each bad row is bad
Column = tuple[np.ndarray, np.ndarray]  # ids, and how many each row has


class Encoder:
    """`lookup` says how a Feast view is read: as of each event, or as it is now."""

    def __init__(
        self, features: Mapping[str, Kind], feast: FeastConfig | None, lookup: Callable[[View, Timing], Lookup]
    ) -> None:
        self._features = features
        wanted: dict[str, list[str]] = {}
        for view, _, feature in (name.partition(":") for name in features if ":" in name):
            wanted.setdefault(view, []).append(feature)
        if wanted and feast is None:
            raise UserError(f"the model reads Feast view {next(iter(wanted))!r}, so feast.repo must be set")
        self._lookups: list[Lookup] = []
        self._entity_fields: dict[str, str] = {}
        if feast and wanted:
            timing = Timing(feast.delay_ms, feast.cache_ms)
            self._lookups = [lookup(view, timing) for view in open_views(feast.repo, wanted, identify)]
            self._entity_fields = {key: feast.entities.get(key, key) for view in self.views for key in view.keys}
        self._logged = {name: kind for name, kind in features.items() if ":" not in name}
        self.field_kinds: dict[str, Kind] = self._logged | dict.fromkeys(self._entity_fields.values(), "categorical")
        self.fields = list(self.field_kinds)

    @property
    def views(self) -> list[View]:
        return [lookup.view for lookup in self._lookups]

    def encode(self, fields: Mapping[str, pa.Array], time_ms: np.ndarray) -> tuple[Samples, Problems]:
        """`fields` has a column for each of `self.fields`."""
        return self.combine(fields, dict(self.look_up(fields, time_ms)), len(time_ms))

    def look_up(self, fields: Mapping[str, pa.Array], time_ms: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
        """The features that come from Feast, with their values. One thread at a time may do this."""
        for lookup in self._lookups:
            values = lookup.read([fields[self._entity_fields[key]] for key in lookup.view.keys], time_ms)
            for feature, column in zip(values.column_names, values.columns, strict=True):
                whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                yield f"{lookup.view.name}:{feature}", whole

    def combine(
        self, fields: Mapping[str, pa.Array], found: Mapping[str, pa.Array], rows: int
    ) -> tuple[Samples, Problems]:
        """A feature of Feast that is not in `found` is missing from every row."""
        problems: Problems = {}
        columns = []
        for name, kind in self._features.items():
            if name in self._logged:
                columns.append(encode_feature(name, kind, fields[name], problems))
            elif name in found:
                # An event is not at fault for a bad value in Feast, which counts as missing.
                columns.append(encode_feature(name, kind, found[name], {}))
            else:
                columns.append((np.empty(0, np.int64), np.zeros(rows, np.bool_)))
        return Samples.from_columns(columns), problems


def encode_feature(name: str, kind: Kind, values: pa.Array, problems: Problems) -> Column:
    """One feature's keys. Bad rows are added to `problems`."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    try:
        ids, lengths = _ENCODERS[kind](name, values, problems)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        hint = "; declare it as multi" if is_list(values.type) and kind != "multi" else ""
        raise UserError(f"feature {name!r} is {kind}, but its values are of type {values.type}{hint}") from error
    return (number_keys if kind == "scaled" else mix_all)(name_key(name), ids), lengths


def _categorical(name: str, values: pa.Array, problems: Problems) -> Column:
    ids = hash_ids(values)
    present = ids != 0
    return ids[present], present


def _numeric(name: str, values: pa.Array, problems: Problems) -> Column:
    """A bucket is a float32's sign, exponent and first two bits: four for each doubling, at any scale."""
    numbers, present = _float32(name, values, problems)
    return numbers.view(np.int32).astype(np.int64) >> 21, present


def _scaled(name: str, values: pa.Array, problems: Problems) -> Column:
    """Close to the value itself below 1 and to its logarithm above, so that no value is too large to train on."""
    numbers, present = _float32(name, values, problems)
    return np.copysign(np.log1p(np.minimum(np.abs(numbers), np.float32(1e12))), numbers), present


def _float32(name: str, values: pa.Array, problems: Problems) -> Column:
    return _present_numbers(_numbers(name, values, problems))


@kernel
def _present_numbers(numbers: np.ndarray) -> Column:
    kept, present, count = np.empty(len(numbers), np.float32), np.empty(len(numbers), np.bool_), 0
    for i in range(len(numbers)):
        kept[count] = np.float32(numbers[i]) + np.float32(0)  # -0 becomes 0
        present[i] = not np.isnan(numbers[i])
        count += present[i]
    return kept[:count], present


def _numbers(name: str, values: pa.Array, problems: Problems) -> np.ndarray:
    """A float64 copy, with NaN for what is missing: one type, so that the kernel compiles once."""
    if values.type in _FLOATS:
        return values.to_numpy(zero_copy_only=False).astype(np.float64)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        raise UserError(f"feature {name!r} is a date, and years of dates would look alike as numbers; log an age")
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        values = values.cast(pa.large_string())  # older Parquet writers leave text unmarked, as bytes
        read = sql.query(
            f"""SELECT number, number IS NULL AND lower(trim(text)) NOT IN {_NO_NUMBER} AS bad FROM (
                SELECT text, CASE lower(text) WHEN 'true' THEN 1 WHEN 'false' THEN 0
                    ELSE TRY_CAST(if(regexp_full_match(text, '{_GROUPED}'), replace(text, ',', ''), text) AS DOUBLE)
                END AS number FROM input)""",
            text=values,
        )
        for row in pc.indices_nonzero(read["bad"]).to_pylist():
            problems[row] = f"{name} is not a number: {values[row].as_py()[:80]!r}"
        return read["number"].to_numpy().copy()


def _multi(name: str, values: pa.Array, problems: Problems) -> Column:
    values = split_lists(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    ids, rows = hash_ids(values.flatten()), np.repeat(np.arange(len(values)), lengths)
    for row in np.flatnonzero(lengths > MAX_LIST_LENGTH):
        problems[int(row)] = f"{name} lists over {MAX_LIST_LENGTH} values"
    kept = (ids != 0) & (lengths <= MAX_LIST_LENGTH)[rows]
    return ids[kept], np.bincount(rows[kept], minlength=len(values))


_ENCODERS = {"categorical": _categorical, "numeric": _numeric, "scaled": _scaled, "multi": _multi}
