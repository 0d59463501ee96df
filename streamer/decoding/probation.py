"""Tells a wrong config from bad events, by a stream's first events."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from streamer.decoding.decoder import Block, Reject
from streamer.decoding.messages import field_names
from streamer.errors import UserError, suggestion

SAMPLE_EVENTS = 10_000
_ENOUGH_WHEN_CAUGHT_UP = 100
_ENOUGH_FOR_A_MAJORITY = 20
_ENOUGH_UNMATCHED = 1_000_000


def missing_field(stream: str, field: str, found: Collection[str], where: str) -> UserError:
    hint = f"; {suggestion(field, found)}" if difflib.get_close_matches(field, found) else "."
    return UserError(
        f"the field {field!r} is {where}{hint} Found: {', '.join(sorted(found)[:40])}. "
        f"A feature that is rare can be listed under {stream}.optional"
    )


class Probation:
    """`fields` are the decoder's. Those that are `proven`, by an earlier run or the config, are not looked for."""

    def __init__(self, stream: str, fields: Sequence[str], proven: Iterable[str], slate: str | None = None) -> None:
        self._stream, self._fields, self._slate = stream, fields, slate
        self.proven = set(proven)
        self._unseen = set(fields) - self.proven
        self._pending = bool(self._unseen)
        self._events = self._skipped = 0
        self._reasons: Counter[str] = Counter()
        self._messages: list[bytes] = []

    def watch(self, block: Block, rejects: Sequence[Reject]) -> None:
        if not self._pending:
            return
        table = block.table
        self._events += len(table)
        self._skipped += block.skipped
        self._reasons.update(reject["reason"] for reject in rejects)
        self._unseen -= {name for i, name in enumerate(self._fields) if table[f"f{i}"].null_count < len(table)}
        if self._unseen:
            self._messages += table["message"].filter(table["problem"].is_null()).drop_null().to_pylist()

    def judge(self, caught_up: bool, last_chance: bool) -> None:
        needed = 1 if last_chance else _ENOUGH_WHEN_CAUGHT_UP if caught_up else SAMPLE_EVENTS
        # Clicks may be rare, or yet to come.
        unmatched = self._skipped >= (needed if self._stream == "impressions" and last_chance else _ENOUGH_UNMATCHED)
        if self._pending and unmatched and not self._events:
            raise UserError(f"{self._stream}.where matches none of the first {self._skipped:,} messages")
        if not self._pending or self._events < needed:
            return
        found = field_names(self._messages[:SAMPLE_EVENTS], self._slate) if self._unseen else set()
        for field in sorted(self._unseen - found, key=self._fields.index) if found else ():
            raise missing_field(self._stream, field, found, f"in none of the first {self._events} {self._stream}")
        rejected = self._reasons.total()
        if rejected == self._events or (self._events >= _ENOUGH_FOR_A_MAJORITY and rejected > self._events / 2):
            reason = self._reasons.most_common(1)[0][0]
            raise UserError(f"{rejected} of the first {self._events} {self._stream} are rejected: {reason}")
        self.proven |= set(self._fields)
        self._pending, self._messages = False, []
