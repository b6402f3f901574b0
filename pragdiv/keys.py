"""Keeping a server's key out of everything that pragdiv writes or prints."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlsplit

from pragdiv.errors import UserError

KEY_VARIABLE = "OPENAI_API_KEY"
SHORTEST_KEY = 8  # a shorter one is a placeholder such as "none", and may be a word of any text
OF_A_SERVER = re.compile(r"(?:^|\.)server\.(.+)")
NAMES_A_SECRET = re.compile(
    r"\b(?:(?:\w*api_?)?key|token|secret|password|authorization)\W?[=:]", re.IGNORECASE
)
LOOKS_LIKE_A_KEY = re.compile(r"\b(?:sk-[\w-]*|hf_|gsk_|AIza)[A-Za-z0-9]{16}|\bBearer\s")


class ExposedKey(UserError):
    """A setting holds a key. The message names the setting, and never its value."""


def refuse_keys(settings: Mapping[str, object]) -> None:
    """Refuse flat settings that hold a server's key, since settings are stored with the results."""
    variables = {
        name: str(value)
        for name, value in settings.items()
        if name.endswith("key_variable") and value not in (None, "null")
    }
    keys = [os.environ.get(variable, "").strip() for variable in (KEY_VARIABLE, *variables.values())]
    for name, value in settings.items():
        text, found = "" if value is None else str(value), OF_A_SERVER.search(name)
        is_exposed = any(redacted(f"{name}={text}", key) != f"{name}={text}" for key in keys)
        if found or "api_key" in name.lower():
            is_exposed |= bool(NAMES_A_SECRET.search(f"{name}={text}") or LOOKS_LIKE_A_KEY.search(text))
        if is_exposed:
            shown = name if re.fullmatch(r"[a-z_.]{1,40}", name) and text else "An argument"
            raise ExposedKey(
                f"{shown} holds a key, and settings are stored with the results. "
                f"Remove it, and put the key into the environment variable {KEY_VARIABLE}."
            )
        if name in variables and text != KEY_VARIABLE and text not in os.environ:
            raise ExposedKey(f"{name} names no environment variable that is set. Give its name, not the key.")
        if found and found[1] == "url" and text not in ("", "null"):
            for url in text.split(","):  # a sweep may list several
                _check_address(name, url.strip("'\""))


def refuse_keys_in(arguments: Sequence[str]) -> None:
    """Refuse a command line that holds a key. What an interpolation gives is checked with the config."""
    pairs = (argument.partition("=") for argument in arguments)
    refuse_keys({name.lstrip("+"): value.strip("'\"") for name, _, value in pairs if "${" not in value})


def redacted(text: str, key: str, shortest: int = SHORTEST_KEY) -> str:
    """Return the text without the key, also as JSON or an address would spell it."""
    escaped = json.dumps(key)[1:-1]
    spellings = (key, escaped, escaped.replace("/", r"\/"), quote(key, safe=""))
    for spelling in spellings if len(key) >= shortest else ():
        text = text.replace(spelling, "[key]")
    return text


def _check_address(name: str, url: str) -> None:
    if set(url) & set("@?#"):
        raise ExposedKey(
            f"{name} holds a login or a query, which would be stored with the results. Give the plain "
            f"address, and put the key into the environment variable {KEY_VARIABLE}."
        )
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not url.isprintable() or " " in url:
        raise ExposedKey(f"{name} is no address. Give one like http://localhost:8000/v1.")
