from datetime import UTC, datetime

import pyarrow as pa
import pytest
from feast import FeatureService

from ops.feast_repo import create_repo
from streamer.config.file import load_config
from streamer.errors import EXPECTED


def test_a_feature_service_is_the_list_of_features(project):
    columns = {"item_id": [1], "brand": ["a"], "rating": [0.5], "words": [["a"]], "shop_id": [3], "stock": [9]}
    feast = create_repo(
        project.folder / "feast", {"items": pa.table({**columns, "event_timestamp": [datetime.now(UTC)]})}
    )
    view = feast.get_feature_view("items")
    sure, renamed = view[["brand", "rating", "words", "shop_id"]], view.with_join_key_map({"item_id": "other"})
    feast.apply(
        [FeatureService(name=n, features=[v]) for n, v in {"all": view, "sure": sure, "renamed": renamed}.items()]
    )
    del (settings := dict(project.settings))["features"]
    project.settings = settings
    project.change(feast={"repo": "feast"}, rates=["items:brand"])

    def features(service, *overrides):
        return load_config(project.path, [f"feast.service={service}", *overrides]).features

    kinds = {"brand": "categorical", "rating": "numeric", "words": "multi", "shop_id": "categorical"}
    assert features("sure") == {f"items:{name}": kind for name, kind in kinds.items()}
    listed = {"items:stock": "numeric", "items:rating": "scaled", "price": "numeric"}
    assert features("all", f"features={listed}") == features("sure") | listed
    for service, message in (("all", r"kind .* items:stock \(int64\)"), ("renamed", "renames"), ("x", "it has all, ")):
        with pytest.raises(EXPECTED, match=message):
            features(service)
    # A rollback must work whatever has become of Feast.
    assert load_config(project.path, ["feast={repo: gone, service: all}"], training=False).features == {}
