"""Which kind each feature of `feast.service` has."""

from collections.abc import Mapping

import pyarrow as pa

from featurestore.service import service_features
from streamer.config.sections import FeastConfig
from streamer.config.types import Kind
from streamer.errors import UserError


def with_service(listed: Mapping[str, Kind], feast: FeastConfig) -> dict[str, Kind | None]:
    """The listed features and the service's. A kind that is listed wins."""
    assert feast.service
    types = service_features(feast.repo, feast.service)
    kinds = {name: _kind(name, dtype) for name, dtype in types.items()} | dict(listed)
    unsure = [f"{name} ({types[name]})" for name, kind in kinds.items() if kind is None]
    if unsure:
        raise UserError(f"features must give a kind for these of feast.service: {', '.join(unsure)}")
    return kinds


def _kind(name: str, dtype: pa.DataType) -> Kind | None:
    """An integer may be a count or a code, and a list of floats is no list of ids."""
    if pa.types.is_floating(dtype):
        return "numeric"
    if pa.types.is_list(dtype):
        return "multi" if pa.types.is_string(dtype.value_type) or pa.types.is_integer(dtype.value_type) else None
    is_id = pa.types.is_integer(dtype) and name.endswith((":id", "_id"))
    return "categorical" if is_id or pa.types.is_string(dtype) or pa.types.is_boolean(dtype) else None
