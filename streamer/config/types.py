"""What the sections of a config are made of."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from streamer.secret import without_credentials
from streamer.units import parse_duration_ms


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Duration = Annotated[int, BeforeValidator(parse_duration_ms)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed)]
Place = Annotated[Name, PlainSerializer(without_credentials)]  # a folder or a URL
Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Kind = Literal["categorical", "numeric", "scaled", "multi"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
