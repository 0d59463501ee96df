"""The features of a Feast feature service."""

from pathlib import Path

import pyarrow as pa

from featurestore.errors import FeastError
from featurestore.view import open_repo


def service_features(repo: Path, name: str) -> dict[str, pa.DataType]:
    """The type of each `view:feature`."""
    from feast.types import from_feast_to_pyarrow_type

    with open_repo(repo) as store:
        services = {service.name: service for service in store.list_feature_services()}
    if name not in services:
        found = ", ".join(sorted(services)) or "none: run `feast apply` there"
        raise FeastError(f"Feast has no feature service named {name!r} in {repo} (it has {found})")
    types: dict[str, pa.DataType] = {}
    for view in services[name].feature_view_projections:
        if view.join_key_map or view.name_alias:
            raise FeastError(
                f"Feast service {name!r} renames the view {view.name!r} or its keys; "
                "list its features in the config, and rename keys with feast.entities"
            )
        types |= {f"{view.name}:{field.name}": from_feast_to_pyarrow_type(field.dtype) for field in view.features}
    return types
