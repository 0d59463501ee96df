"""S1's peer: the script that a team would write. kafka-python, json.loads, a dict, Feast and torch.

python -m benchmarks.plain_script CONFIG IMPRESSIONS
"""

import json
import math
import sys
from collections import OrderedDict
from pathlib import Path

import torch
import yaml
from feast import FeatureStore
from kafka import KafkaConsumer, TopicPartition
from torch import nn

from benchmarks.plain_network import PlainNetwork
from models.config import Architecture, Shape

BATCH, WINDOW_MS, IDS = 1024, 10_000, 1 << 21


def main(path: Path, expected: int) -> None:
    config = yaml.safe_load(path.read_text())
    topics = config["impressions"]["topic"], config["clicks"]["topic"]
    logged = [name for name in config["features"] if ":" not in name]
    from_feast = [name for name in config["features"] if ":" in name]
    store = FeatureStore(repo_path=str(path.parent / "feature_repo"))
    table, network = (
        nn.Embedding(IDS, 17, sparse=True),
        PlainNetwork(Architecture("deepfm", Shape(len(config["features"]), 16, (256, 128)))),
    )
    nn.init.normal_(table.weight, std=0.01)
    optimizers = [torch.optim.Adagrad(table.parameters(), lr=0.02), torch.optim.Adam(network.parameters())]
    torch.set_flush_denormal(True)

    def train(batch: list[dict]) -> None:
        entities = {key: [event[key] for event in batch] for key in ("user_id", "item_id")}
        found = store.get_online_features(from_feast, entities).to_dict()
        columns = [[event[name] for event in batch] for name in logged]
        columns += [[int(2 * math.log2(1 + x)) for x in found[name.split(":")[1]]] for name in from_feast]
        rows = table(torch.tensor([[hash((i, v)) % IDS for v in column] for i, column in enumerate(columns)]).T)
        labels = torch.tensor([float(event["impression_id"] in clicked) for event in batch])
        nn.functional.binary_cross_entropy_with_logits(network(rows[..., :16], rows[..., 16]), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    consumer = KafkaConsumer(bootstrap_servers=config["kafka"]["bootstrap_servers"], max_poll_records=5000)
    consumer.assign([TopicPartition(t, p) for t in topics for p in consumer.partitions_for_topic(t)])
    consumer.seek_to_beginning()
    waiting, clicked, batch, read = OrderedDict(), set(), [], 0
    while read < expected or waiting:
        now_ms = math.inf if read == expected else 0
        for partition, records in consumer.poll(100 if read < expected else 0).items():
            for event in (json.loads(record.value) for record in records):
                if partition.topic == topics[1]:
                    clicked.add(event["impression_id"])
                else:
                    waiting[event["impression_id"]], now_ms, read = event, event["ts"], read + 1
        while waiting and next(iter(waiting.values()))["ts"] + WINDOW_MS < now_ms:
            batch.append(waiting.popitem(last=False)[1])
            if len(batch) == BATCH or not waiting:
                train(batch)
                batch = []


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
