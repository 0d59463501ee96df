"""`freshrank versions` and `freshrank rollback`. They need the store alone."""

from streamer.config.settings import Config
from streamer.state.store import Store
from streamer.state.versions import Versions
from streamer.units import format_time


def list_versions(config: Config) -> str:
    versions = Versions(Store.of(config))
    pinned = versions.pinned()
    lines = [(hold["event_time_ms"], f"{'-':>7}  held: {hold['reason']}") for hold in versions.holds()]
    for manifest in map(versions.manifest, versions.numbers()):
        figures = (manifest.metrics.get(name) for name in ("auc", "ne", "calibration"))
        cells = [
            f"{manifest.version:7}",
            "delta" if manifest.parent else "full ",
            f"{manifest.bytes / 1e6:8.1f}",
            f"{manifest.trained:13,}",
            *(f"{'-':>6}" if figure is None else f"{figure:6.4f}" for figure in figures),
            *(["pinned"] if manifest.version == pinned else []),
        ]
        lines.append((manifest.event_time_ms, "  ".join(cells)))
    if not lines:
        return f"there are no versions in {versions.store.url}"
    header = f"{'event time':20}  version  kind   {'MB':>8}  {'trained':>13}  {'AUC':>6}  {'NE':>6}  calib."
    return "\n".join([header, *(f"{format_time(time_ms)}  {line}" for time_ms, line in sorted(lines))])


def rollback(config: Config, number: int | None, release: bool, reset_learner: bool) -> str:
    versions = Versions(Store.of(config))
    done = []
    if number is not None and (reset_learner or not release):
        for manifest in versions.chain(number):
            versions.weights(manifest)  # a version that servers cannot load must not be pinned
        if reset_learner:
            versions.request_reset(number)
            done.append(f"the daemon will restart training from version {number}")
    versions.pin(None if release else number)
    done.append("servers follow the newest version" if release else f"servers stay on version {number} until --release")
    return "; ".join(done)
