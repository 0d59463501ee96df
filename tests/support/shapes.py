"""The shop's logs in the other shapes that people keep them in, and the settings that read them."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.project import shop_logs

BY_SLATE = {"impressions": {"slate": "items"}, "join": {"key": ["impression_id", "item_id"]}}
BY_KIND = {
    "impressions": {"where": {"kind": "view"}},
    "clicks": {"where": {"kind": "click"}, "key": "shown_as", "time": "clicked_at"},
}
OF_THE_REQUEST = ("impression_id", "ts", "user_id", "segment", "device")


def slate_logs(**shop):
    """Every four impressions are of one request, and a click names the request and the item."""
    impressions, clicks = shop_logs(**shop)
    clicked = pc.is_in(impressions["impression_id"], clicks["impression_id"])
    rows = np.arange(len(impressions))
    columns = {n: impressions[n].take(rows // 4 * 4 if n in OF_THE_REQUEST else rows) for n in impressions.column_names}
    flat = pa.table(columns | {"item_id": impressions["item_id"].to_numpy() * 4 + rows % 4})
    clicks = flat.filter(clicked).select(["impression_id", "item_id", "ts"])
    return flat, clicks.set_column(2, "ts", pc.add(clicks["ts"], 3000))


def as_slates(flat):
    slates = []
    for _, rows in itertools.groupby(flat.to_pylist(), lambda row: row["impression_id"]):
        rows = list(rows)
        items = [{name: value for name, value in row.items() if name not in OF_THE_REQUEST} for row in rows]
        slates.append({name: rows[0][name] for name in OF_THE_REQUEST} | {"items": items})
    return slates


def in_one_log(impressions, clicks):
    shown = impressions.to_pylist() if hasattr(impressions, "to_pylist") else impressions
    events = [{"kind": "view", **event} for event in shown]
    for click in clicks.to_pylist():
        events.append({"kind": "click", "shown_as": click.pop("impression_id"), "clicked_at": click.pop("ts"), **click})
    return sorted(events, key=lambda event: event.get("ts") or event["clicked_at"])


def write_lines(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path
