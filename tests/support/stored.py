from streamer.state.store import Store
from streamer.state.versions import Versions


def store_version(project, loop, number=1, parent=None):
    """Write the live model to the project's store, as the publisher would."""
    model = loop.live.model
    facts = {
        "parent": parent,
        "event_time_ms": loop.time_ms,
        "trained": loop.counts["trained"],
        "metrics": {},
    }
    weights = model.export_changes() if parent else model.export()
    model.table.forget_changes()
    return Versions(Store(project.config.state)).write(number, weights, schema=loop.schema, **facts)
