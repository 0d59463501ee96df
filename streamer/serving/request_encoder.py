"""Requests to samples, through training's encoder and within a deadline for Feast."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featurestore.deadline import FeastDeadline
from featurestore.errors import FeastUnavailableError
from featurestore.lookup import ServingLookup
from models.samples import Samples
from streamer.alarms import Alarms
from streamer.config.sections import FeastConfig
from streamer.config.types import Kind
from streamer.decoding.encoder import Encoder, Problems
from streamer.serving.request import Request, columns_of
from streamer.units import now_ms

LONG_DEADLINE_S = 10.0  # where nobody is waiting for a page
CALM_S = 5.0  # without a failure, before the alarm ends

_ROWS_A_DEADLINE = 2000


class Encoded(NamedTuple):
    samples: Samples
    problems: Problems
    outage: FeastUnavailableError | None
    missing: list[str]  # the features that the outage left out


class RequestEncoder:
    def __init__(self, features: Mapping[str, Kind], feast: FeastConfig | None, alarms: Alarms) -> None:
        self._deadline, self._alarms, self._failed_at = FeastDeadline(), alarms, -math.inf
        self._encoder = Encoder(features, feast, ServingLookup)
        self._from_feast = [name for name in features if ":" in name]
        self.views = self._encoder.views
        for view in self.views:
            view.call = self._deadline.call
        # Kernels load and connections open now, and not within a request's deadline.
        for value in ("0", 1):
            self.encode([Request({}, [dict.fromkeys(self._encoder.fields, value)])], LONG_DEADLINE_S)

    def encode(self, requests: Sequence[Request], deadline_s: float) -> Encoded:
        rows = sum(len(request.items) for request in requests)
        columns, unreadable = columns_of(requests, self._encoder.field_kinds)
        found: dict[str, pa.Array] = {}
        outage = None
        if self.views and rows:
            try:
                with self._deadline.within(deadline_s * math.ceil(rows / _ROWS_A_DEADLINE)):
                    found.update(self._encoder.look_up(columns, np.full(rows, now_ms())))
            except FeastUnavailableError as error:
                outage = error  # the views that were read before it stay in `found`
            self._watch(outage)
        samples, problems = self._encoder.combine(columns, found, rows)
        missing = [name for name in self._from_feast if name not in found] if outage else []
        return Encoded(samples, problems | unreadable, outage, missing)

    def _watch(self, outage: FeastUnavailableError | None) -> None:
        """What the cache answers succeeds during an outage too, and must not end the alarm each time."""
        if outage:
            self._failed_at = time.monotonic()
            self._alarms.update("feast_down", f"{outage}; ranking without its features")
        elif time.monotonic() - self._failed_at > CALM_S:
            self._alarms.update("feast_down", None)
