"""S8's peer: the server that a team would write, on FastAPI, Feast and torch.

python -m benchmarks.plain_server CONFIG PORT
"""

import math
import sys
from pathlib import Path
from typing import Any

import torch
import uvicorn
import yaml
from fastapi import FastAPI
from feast import FeatureStore
from pydantic import BaseModel
from torch import nn

from benchmarks.plain_network import PlainNetwork
from models.config import Architecture, Shape

IDS = 1 << 21


class Request(BaseModel):
    context: dict[str, Any]
    items: list[dict[str, Any]]
    top: int


def main(path: Path, port: int) -> None:
    features = yaml.safe_load(path.read_text())["features"]
    logged, from_feast = ([name for name in features if (":" in name) == wanted] for wanted in (False, True))
    store = FeatureStore(repo_path=str(path.parent / "feature_repo"))
    table, network = nn.Embedding(IDS, 17), PlainNetwork(Architecture("deepfm", Shape(len(features), 16, (256, 128))))
    torch.set_num_threads(1)
    app = FastAPI()

    # `async` keeps it off the thread pool, which is the faster way here.
    @app.post("/rank")
    async def rank(request: Request) -> dict[str, Any]:
        events = [request.context | item for item in request.items]
        entities = {key: [event[key] for event in events] for key in ("user_id", "item_id")}
        found = store.get_online_features(from_feast, entities).to_dict()
        columns = [[event[name] for event in events] for name in logged]
        columns += [[int(2 * math.log2(1 + x)) for x in found[name.split(":")[1]]] for name in from_feast]
        with torch.inference_mode():
            rows = table(torch.tensor([[hash((i, v)) % IDS for v in column] for i, column in enumerate(columns)]).T)
            best = network(rows[..., :16], rows[..., 16]).sigmoid().topk(min(request.top, len(events)))
        ranked = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return {"version": 1, "items": [{"index": index, "score": score} for index, score in ranked]}

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
