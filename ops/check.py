"""`freshrank check`: tries each part of a deployment, and says what is wrong before anything runs."""

import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from featurestore.lookup import TrainingLookup
from ops.check_events import check_events
from ops.finding import Finding, attempt
from ops.web import PortError, listen
from streamer.config.settings import Config
from streamer.decoding.encoder import Encoder
from streamer.errors import UserError, suggestion
from streamer.kafka.clients import Kafka, topic_of
from streamer.state.fitting import require_fit
from streamer.state.snapshots import load_snapshot
from streamer.state.store import Store
from streamer.state.versions import Versions
from streamer.training.schema import Schema


def check(config: Config) -> Iterator[Finding]:
    """It writes one small file to the store and deletes it. It creates no topic and sends nothing."""
    yield attempt("model", partial(_model, config))
    yield attempt("ports", partial(_ports, config))
    yield attempt("store", partial(_store, config))
    yield (feast := attempt("feast", partial(_feast, config)))
    yield (broker := attempt("broker", partial(_broker, config)))
    if broker.verdict == "FAILED":
        return
    yield (topics := attempt("topics", partial(_topics, config)))
    if "FAILED" not in (feast.verdict, topics.verdict):
        yield from check_events(config)


def _model(config: Config) -> str:
    from models.model import build_network, choose_device
    from models.networks import plug_in

    plug_in(config.model.name, config.folder)
    build_network(Schema.of(config).architecture, 0)
    return f"{config.model.name} on {choose_device(config.train.device)}, with {len(config.kinds)} features"


def _ports(config: Config) -> str:
    """A port that is taken may be that of the very daemon that is being checked."""
    notes = []
    for section, settings in (("serve", config.serve), ("monitor", config.monitor)):
        try:
            listen(settings, section).close()
            notes.append(f"{section} can listen on {settings.host}:{settings.port}")
        except PortError as error:
            notes.append(str(error))
    return "; ".join(notes)


def _store(config: Config) -> str:
    store, probe = Store.of(config), f"check-{uuid.uuid4().hex}.json"
    store.write_json(probe, "probe")
    try:
        if store.read_json(probe) != "probe":
            raise UserError(f"a file that was written to {store.url} cannot be read back")
        if not (store.folder or _refuses_a_second(store, probe)):
            raise UserError(f"{store.url} cannot create a file exclusively, so two daemons could share it unnoticed")
    finally:
        store.delete(probe)
    if snapshot := load_snapshot(store):
        require_fit(snapshot, config)
    state = "a snapshot that fits the config" if snapshot else "no snapshot"
    return f"{store.url} can be written; it has {state}; versions: {len(Versions(store).numbers())}"


def _refuses_a_second(store: Store, name: str) -> bool:
    try:
        store.create_exclusively(name, b"null")
    except FileExistsError:
        return True
    return False


def _feast(config: Config) -> str:
    views = Encoder(config.kinds, config.feast, TrainingLookup).views
    return f"the online store answers for {', '.join(view.name for view in views)}" if views else "it is not used"


def _broker(config: Config) -> str:
    kafka = Kafka(config)
    kafka.consumer().close()
    return f"{kafka.address} answers"


def _topics(config: Config) -> str:
    kafka, notes = Kafka(config), []
    with kafka.reaching("list the topics"), closing(kafka.consumer()) as consumer:
        existing = consumer.topics()
        for stream in config.streams:
            if (topic := topic_of(config, stream)) not in existing:
                hint = f"; {suggestion(topic, existing)}" if existing else ""
                raise UserError(f"{stream}.topic: there is no topic {topic!r}, or no right to see it{hint}")
            notes.append(f"{topic} has {len(consumer.partitions_for_topic(topic))} partitions")
    for topic in (config.publish.topic, config.rejects.topic):
        kafka.require_write_access(topic)
        notes.append(f"{topic} can be written" if topic in existing else f"{topic} will be created")
    return "; ".join(dict.fromkeys(notes))
