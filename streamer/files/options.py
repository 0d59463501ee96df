"""How a log is to be read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    time_format: str | None = None
    columns: Sequence[str] = ()  # of a CSV file without a header
    numeric: Collection[str] = ()  # fields that may have decimal commas
    slate: str | None = None
    as_text: bool = False  # typed columns become text, as those of messages are
    whole_rows: bool = False  # `message` is kept for all rows, as JSON
    limit: int | None = None
    optional: Collection[str] = ()  # fields that only some CSV files need to have

    @property
    def limit_clause(self) -> str:
        return f" LIMIT {self.limit}" if self.limit else ""
