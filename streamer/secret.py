"""Passwords and tokens. They print as stars, and are taken out of any text that is shown."""

import os
import re
from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

_SECRET_NAME = re.compile(r"(^|_)(pass(word|wd|phrase)?|secret|token|credentials?|connection_string)($|_)", re.I)
_SHORTEST = 4  # hiding anything shorter would spell it out, by the words that it spoils

_known: set[str] = set()


class Secret(SecretStr):
    def __init__(self, secret_value: str) -> None:
        super().__init__(secret_value)
        _known.add(secret_value)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that the reading process, which gets the config by pickle, hides it too."""
        return Secret, (self.get_secret_value(),)


class Url(str):
    def __repr__(self) -> str:
        return repr(without_credentials(self))


def conceal(value: Any, name: str = "") -> Any:
    """Settings for another library, with a `Secret` wherever the key's name suggests one."""
    if isinstance(value, Mapping):
        return {key: conceal(inner, key) for key, inner in value.items()}
    is_secret = _SECRET_NAME.search(name) or name.split("_")[-1] == "key"
    return Secret(value) if is_secret and isinstance(value, str) else value


def reveal(value: Any) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def without_credentials(url: str) -> str:
    """A URL less its user, password and query. Those two are hidden from then on."""
    if "://" not in url:
        return url
    _known.update(re.findall(r"://[^/:]*:([^/]*)@", url), url.split("?", 1)[1:])
    names_a_container = re.match(r"(az|abfss?)://[a-z0-9-]+@", url)  # Azure's container@account
    return (url if names_a_container else re.sub(r"(?<=://)[^/]*@", "", url)).partition("?")[0]


def hide(text: str) -> str:
    """Other libraries quote settings in their errors. Feast reads its own from the environment."""
    inherited = (value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= 8)
    for secret in sorted({*_known, *inherited}, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
