"""What `against=` names: a row, a decoder, a listener, or the value of a setting."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.storage.cells import Record

PEOPLE = "people"  # the listeners of the corpus itself
MOST_LISTED = 12


class Against:
    """The baseline of the tests, such as `rsa`, `rsa alpha=5`, `RSA α=5`, `siglip` or `history=none`.

    It is matched with records as metrics.json holds them, so a sweep can check it before any cell has run.
    """

    def __init__(self, text: object) -> None:
        self.text = " ".join(str(text).split())
        words = [f"{word}=true" if word in names.VARIANTS else word for word in self.text.split()]
        self.settings = {key: value for key, _, value in (word.partition("=") for word in words) if value}
        self.listener = (
            self.settings.pop("listener") if [*self.settings] == ["listener"] == _keys(words) else ""
        )
        self.name = self.settings.pop("decoder", " ".join(word for word in words if "=" not in word))

    @property
    def is_beam(self) -> bool:
        """Whether each row is tested against its own beam search, as it is by default."""
        return self.name.casefold() in ("", "beam") and not self.settings and not self.listener

    def decoder_among(self, decoders: Iterable[str]) -> str | None:
        """Return the decoder that is named, by its key or by its title."""
        spellings = {text.casefold(): key for key in decoders for text in (names.cell_label(key, {}), key)}
        return spellings.get(self.name.casefold())

    def settings_for(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the settings with a label's symbols, such as α, replaced by their full `keys`."""
        short = names.SYMBOLS | names.VARIANTS
        full = {short[key]: key for key in keys if key in short}
        return {full.get(key, key): value for key, value in self.settings.items()}

    def listener_among(self, records: Sequence[Record]) -> str | None:
        """Return the listener that is named, if one is."""
        if self.settings or self.select(records):
            return None
        known = {name.casefold(): name for record in records for name in (PEOPLE, *listeners_of(record))}
        return known.get((self.listener or self.name).casefold())

    def select(self, records: Sequence[Record]) -> list[int]:
        """Return the places of the records that are named. `rsa alpha=1` leaves out its masked variant."""
        fitting = [at for at, record in enumerate(records) if self._fits(record)]
        if not (self.name and self.settings):
            return fitting
        sizes = [len(records[at]["label"].split()) for at in fitting]
        return [at for at, size in zip(fitting, sizes, strict=True) if size == min(sizes)]

    def check(self, records: Sequence[Record]) -> None:
        if self.is_beam or self.select(records) or self.listener_among(records):
            return
        labels = list(dict.fromkeys(record["label"] for record in records))
        rows = "; ".join(labels[:MOST_LISTED]) + "; …" * (len(labels) > MOST_LISTED)
        listeners = ", ".join(dict.fromkeys(name for record in records for name in listeners_of(record)))
        raise UserError(
            f"against={self.text} names no row, decoder or listener of these results. The rows are: {rows}. "
            f"The listeners are: {listeners or 'none'}. Name one, as in against=rsa or against='rsa alpha=5'."
        )

    def _fits(self, record: Record) -> bool:
        if self.listener:
            return False
        if self.text in (record["label"], record.get("cell")):
            return True
        files = (record["label"], Path(record["label"]).stem) if record["decoder"] == "predictions" else ()
        named = not self.name or self.name in files or self.decoder_among([record["decoder"]])
        wanted, record = self.settings_for(record), names.speaker_names(record) | record
        return bool(named) and all(key in record and _is(key, record[key], wanted[key]) for key in wanted)


def listeners_of(record: Record) -> list[str]:
    joined = record.get("listeners") or record.get("listener")
    return joined.split("+") if joined else []


def _keys(words: Sequence[str]) -> list[str]:
    return [word.partition("=")[0] for word in words]


def _is(key: str, value: Any, typed: str) -> bool:
    """Return whether a recorded value is the one that was typed. A checkpoint may be named by its run."""
    if key in ("checkpoint", "predictions") and value:
        path = Path(value)
        return typed in (*path.parts, path.stem) or path.is_relative_to(Path(typed).expanduser().absolute())
    try:
        typed_as = names.setting_text(float(typed))
    except ValueError:
        typed_as = typed.casefold()
    return typed == names.setting_text(value, key) or typed_as == names.setting_text(value).casefold()
