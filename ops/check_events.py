"""The part of `freshrank check` that reads the newest events as the daemon would."""

import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from featurestore.lookup import TrainingLookup
from ops.finding import Finding, Verdict
from streamer.backtest.delays import match
from streamer.config.settings import Config
from streamer.decoding.decoder import Block, Decoder, open_decoders
from streamer.decoding.layout import topic_layouts
from streamer.decoding.probation import Probation
from streamer.errors import EXPECTED, UnavailableError
from streamer.events import Events
from streamer.kafka.clients import TIMEOUT_MS, Kafka, partitions_of, topic_of
from streamer.kafka.source import KafkaSource, Offsets
from streamer.units import format_time

SAMPLE = {"impressions": 10_000, "clicks": 2000}
_ENOUGH_CLICKS = 20
_PATIENCE_S = 60


def check_events(config: Config) -> Iterator[Finding]:
    events = {}
    try:
        decoders = open_decoders(config, TrainingLookup)
        blocks = _newest_blocks(config, decoders)
    except EXPECTED as error:
        yield Finding("FAILED", "events", str(error))
        return
    for stream, decoder in decoders.items():
        try:
            events[stream], finding = _decode(config, stream, decoder, [b for b in blocks if b.stream == stream])
        except EXPECTED as error:
            finding = Finding("FAILED", stream, str(error))
        yield finding
    if len(shown := events.get("impressions", Events.empty())):
        yield _coverage(config, shown)
        if len(clicks := events.get("clicks", Events.empty())):
            yield _join(config, shown, clicks)


def _newest_blocks(config: Config, decoders: dict[str, Decoder]) -> list[Block]:
    layouts = topic_layouts(config, decoders)
    blocks, deadline = [], time.monotonic() + _PATIENCE_S
    with closing(KafkaSource(config, layouts, _near_the_end(config), follow=False, skip_lost=True)) as source:
        while any(any(backlog) for backlog in source.backlog().values()):
            if time.monotonic() > deadline:
                raise UnavailableError(f"the newest events did not come within {_PATIENCE_S} s")
            blocks += source.read(dict.fromkeys(decoders, ()))
    return blocks


def _near_the_end(config: Config) -> Offsets:
    kafka, offsets = Kafka(config), {}
    with kafka.reaching("read the topics"), closing(kafka.consumer()) as consumer:
        for stream in config.streams:
            partitions = partitions_of(consumer, topic_of(config, stream))
            firsts, ends = (ask(partitions, TIMEOUT_MS) for ask in (consumer.beginning_offsets, consumer.end_offsets))
            offsets[stream] = [max(firsts[p], ends[p] - SAMPLE[stream] // len(partitions) - 1) for p in partitions]
    return offsets


def _decode(config: Config, stream: str, decoder: Decoder, blocks: list[Block]) -> tuple[Events, Finding]:
    probation = Probation(stream, decoder.fields, config.streams[stream].optional, config.impressions.slate)
    parts, reasons = [], []
    for block in blocks:
        good, *_, rejects = decoder.decode(block)
        probation.watch(block, rejects)
        parts.append(good)
        reasons += [reject["reason"] for reject in rejects]
    probation.judge(caught_up=True, last_chance=True)
    events = Events.concat(parts)
    if not len(events):
        return events, Finding("warning", stream, "there are none yet, so their fields cannot be checked")
    text = f"{len(events):,} were read, the newest from {format_time(int(events.time_ms.max()))}"
    if reasons:
        return events, Finding("warning", stream, f"{text}; {len(reasons):,} more are rejected, as in: {reasons[0]}")
    return events, Finding("ok", stream, text)


def _coverage(config: Config, shown: Events) -> Finding:
    shares = dict(zip(config.kinds, (shown.samples.lengths > 0).mean(axis=0).tolist(), strict=True))
    empty = [name for name, share in shares.items() if not share and name not in config.impressions.optional]
    if empty:
        hint = "; a Feast view must be materialized, within its TTL, and keyed by the same ids" if config.feast else ""
        return Finding("warning", "features", f"no impression has a value for {', '.join(empty)}{hint}")
    partly = ", ".join(f"{name} is in {share:.0%}" for name, share in shares.items() if share < 1)
    return Finding("ok", "features", partly or "every impression has all of them")


def _join(config: Config, shown: Events, clicks: Events) -> Finding:
    rows = match(shown.key, shown.time_ms, clicks.key, clicks.time_ms, config.join.lateness_ms)
    delays_ms = (clicks.time_ms - shown.time_ms[rows])[rows >= 0]
    if not len(delays_ms):
        # Unless the sample is the whole topic, its first window's clicks may be for impressions from before it.
        is_whole = len(shown) < SAMPLE["impressions"] // 2 and shown.origin.min() == 0
        start_ms = shown.time_ms.min() + (0 if is_whole else config.join.window_ms)
        sure = (clicks.time_ms >= start_ms) & (clicks.time_ms <= shown.time_ms.max())
        text = f"none of {len(clicks):,} clicks has the key of one of these impressions; see join.key"
        return Finding("FAILED" if sure.sum() >= _ENOUGH_CLICKS else "warning", "join", text)
    in_time = (delays_ms >= -config.join.lateness_ms) & (delays_ms <= config.join.window_ms)
    text = (
        f"{len(delays_ms):,} clicks find their impression, {np.median(delays_ms) / 1000:,.1f} s later at the median; "
        f"{in_time.mean():.0%} are within join.window"
    )
    if in_time.mean() >= 0.5:
        return Finding("ok", "join", text)
    verdict: Verdict = "warning" if in_time.any() or len(delays_ms) < _ENOUGH_CLICKS else "FAILED"
    return Finding(verdict, "join", f"{text}; see that, and the time zones of the two topics")
