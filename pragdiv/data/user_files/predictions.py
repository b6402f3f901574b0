"""Anyone's output, matched to the games."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import digits

from more_itertools import map_reduce

from pragdiv.attributes import input_key
from pragdiv.data.corpus import Corpus
from pragdiv.data.locations import absolute
from pragdiv.data.user_files.columns import BY_PEOPLE, NAMES, Columns, Matches, Named
from pragdiv.data.user_files.ids import as_id
from pragdiv.data.user_files.rows import AND, Row
from pragdiv.data.user_files.texts import note_oddities, texts_in
from pragdiv.errors import UserError
from pragdiv.games import Game, Id, Origin, Referent, Utterance
from pragdiv.progress import examples, say_once
from pragdiv.storage.migrations import check_version
from pragdiv.text import normalise, plain_text, unclear_answers

log = logging.getLogger(__name__)

SWITCHES = {"true": True, "1": True, "false": False, "0": False}


class Predictions:
    """A file of texts, matched to the games whose `targets` are given by id. `numbered` rows need none.

    A cell may list several texts. With `outputs`, they may also stand in several rows or numbered columns.
    """

    def __init__(
        self,
        path: Path | str,
        targets: Mapping[Id, Referent],
        columns: Named | None = None,
        numbered: bool = False,
        outputs: int | None = None,
    ) -> None:
        self.file = file = Columns(absolute(path), columns)
        if numbered:
            for number, row in enumerate(file.rows, 1):
                row.cells["id"] = number
            file.table.columns.append("id")
        if "images" in file.table.outer and "annotations" in file.table.outer:
            raise UserError(f"{path} holds a data set's annotations. Give a list of one text for each item.")
        records = (file.table.outer, *(row.cells for row in file.rows))
        for version in {str(record["format_version"]) for record in records if record.get("format_version")}:
            check_version({"format_version": as_id(version)}, "predictions", file.path)
        self.outputs, self.columns = outputs, _text_columns(file, outputs)
        self.column, by_input = self.columns[0], file.input_column(targets)
        key = by_input or file.id_column(any(r.box for r in targets.values()))
        file.announce(**{"input" if by_input else "id": key}, text=self.columns)
        self.rows: dict[Id, list[Row]] = {}  # by game
        self.strangers: dict[Id, list[Row]] = {}  # by the name that fits no game
        matched = _by_input(file.rows, key, targets) if by_input else file.items(targets, key)
        for row, name, item in matched:
            row.require([self.column])
            rows = self.strangers.setdefault(name, []) if item is None else self.rows.setdefault(item, [])
            rows.append(row)
        self._refuse_several_systems()

    def utterances(self, games: Sequence[Game], allow_other_distractors: bool = True) -> list[Utterance]:
        if missing := [game for game in games if game.id not in self.rows]:
            raise self._lacking(missing, len(games))
        said = [self._utterance(game) for game in games]
        self._refuse_tokens(said)
        _refuse_references(self.file, self.column, games, said)
        path, texts = self.file.path, [text for utterance in said for text in utterance.texts]
        references = [text for game in games for text in game.references]
        if "format_version" not in self.file.table.columns and (cause := unclear_answers(texts, references)):
            raise UserError(f"In {path}, {cause}")
        note_oddities(path, texts)
        if others := len(self.rows) + len(self.strangers) - len(games):
            say_once(log, f"Passed over {others:,} items of {path} that are not being evaluated.")
        if empty := [utterance.id for utterance in said if not (utterance.text or utterance.refused)]:
            problem = f"{len(empty):,} items ({examples(empty)}) have no text"
            say_once(log, f"In {path}, {problem}. They are scored as empty.", logging.WARNING)
        self._compare_distractors(games, allow_other_distractors or not _is_ours(self.file))
        return said

    @property
    def origins(self) -> list[Origin | None]:
        return [_origin(row) for row in self.file.rows]

    def default_split(self, corpus: Corpus, partial: bool = False) -> str:
        """Return test, unless the file goes beyond it and is `partial`, or the data gives no splits."""
        splits = [name for name, items in corpus.splits.items() if any(i.id in self.rows for i in items)]
        if not (corpus.divided or partial) or all(name in ("test", "testA", "testB") for name in splits):
            return "test"
        split = splits[0] if partial and not splits[1:] else "all"
        say_once(log, f"{self.file.path} goes beyond the test split, so split={split} is scored.")
        return split

    def _utterance(self, game: Game) -> Utterance:
        rows = self.rows[game.id] if (self.outputs or 1) > 1 else self.rows[game.id][-1:]
        texts = [text for row in rows for text in self._texts(row)]
        return _flagged(game, rows[0], *texts[: self.outputs])

    def _texts(self, row: Row) -> tuple[str, ...]:
        if "format_version" in row.cells and not isinstance(row.get(self.column), list):
            text = plain_text(row.text(self.column))  # our own, whose texts are what they seem
            listed = texts_in(row, "texts") if _is_ours(self.file) and row.get("texts") else [text]
            if listed[0] != text:
                raise row.error("'text' is not the first of 'texts'. Make them agree, or remove one of them.")
            return tuple(listed)
        texts = [text for column in self.columns for text in texts_in(row, column)]
        # Among several columns, a blank cell means that the item has fewer texts.
        return tuple(filter(None, texts) if self.columns[1:] else texts) or ("",)

    def _refuse_tokens(self, said: Sequence[Utterance]) -> None:
        """Refuse lists of single words, which may be one text's tokens."""
        lists = [utterance.texts for utterance in said if utterance.others]
        is_stated = self.outputs or self.columns[1:] or "format_version" in self.file.table.columns
        if lists and not is_stated and not any(" " in text for texts in lists for text in texts):
            raise UserError(
                f"In {self.file.path}, '{self.column}' lists single words ({examples(lists[0])}). If they "
                f"are one text's tokens, join them. If each is a text, add outputs={max(map(len, lists))}."
            )

    def _refuse_several_systems(self) -> None:
        """Refuse differing rows for one item, unless `outputs` asks for all their texts."""
        file, groups = self.file, self.rows | self.strangers
        differing = [item for item, rows in groups.items() if len(set(map(self._texts, rows))) > 1]
        most = max((sum(len(self._texts(row)) for row in groups[item]) for item in differing), default=0)
        if most <= (self.outputs or 1):
            return
        problem = f"In {file.path}, {len(differing):,} items ({examples(differing)}) have differing texts"
        if "predictions" in file.table.outer and set(file.table.columns) == {"ref_id", "sent"}:
            say_once(log, f"{problem}. The last of each counts, as in the RefCOCO API.", logging.WARNING)
            return
        first, *others = groups[differing[0]]
        plain = [name for name, cell in first.cells.items() if not isinstance(cell, list | dict)]
        telling = [n for n in plain if n != self.column and any(r.get(n) != first.get(n) for r in others)]

        def misfit(name: str) -> tuple[int, int]:
            """A system's name, unlike a score, leaves every item some rows, and few."""
            kept = [sum(row.get(name) == first.get(name) for row in rows) for rows in groups.values()]
            return kept.count(0), sum(kept)

        telling.sort(key=misfit)
        condition = f"{telling[0]}:{first.label(telling[0])}" if telling else "COLUMN:VALUE"
        example = f"where={AND.join(filter(None, [file.where, condition]))}"
        raise UserError(
            f"{problem}. If they are one system's, add outputs={most} to score them all. Otherwise keep one "
            f"text for each, or choose rows, as with {shlex.quote(example)}"
        )

    def _compare_distractors(self, games: Sequence[Game], may_differ: bool) -> None:
        def differ(game: Game) -> bool:
            # A text decoded without distractors fits any context, and a game without them has no listener.
            faced = row.get("distractors") if "id" in (row := self.rows[game.id][0]).cells else None
            if not (isinstance(faced, list) and faced and game.distractors):
                return False
            return set(map(as_id, faced)) != {as_id(referent.id) for referent in game.distractors}

        if not (changed := [game.id for game in games if differ(game)]):
            return
        problem = (
            f"{len(changed):,} items of {self.file.path} ({examples(changed)}) were decoded against other "
            "distractors than the listener now faces. To match them, set distractors=, distractor_source=, "
            "split= and seed= as in that run's metrics.json."
        )
        if not may_differ:
            raise UserError(f"{problem} To score against others, name those with the same keys.")
        say_once(log, problem, logging.WARNING)

    def _lacking(self, missing: Sequence[Game], count: int) -> UserError:
        problem = f"{len(missing):,} of the {count:,} items ({examples(game.id for game in missing)})"
        message, images = f"{self.file.path} has no text for {problem}. ", self.rows | self.strangers
        if all(game.target.box and as_id(game.target.image_id) in images for game in missing):
            return UserError(message + "Its ids are those of the images. Key it by each object's ref_id.")
        if self.strangers:
            message += f"{len(self.strangers):,} of its ids fit no item ({examples(self.strangers)}). "
        message += "To score only the items that it has, add partial=true. " if self.rows else ""
        return UserError(
            message + "To score all, add them, or set dataset=, split= and limit= as for the file."
        )


def _by_input(rows: Sequence[Row], key: str, targets: Mapping[Id, Referent]) -> Matches:
    """Give each row to every game that has its input, as one that recurs in another split does."""
    games = map_reduce(targets, lambda game: input_key(str(targets[game].text)))
    named = [(row, row.input(key)) for row in rows]
    return [(row, text, game) for row, text in named for game in games.get(input_key(text), [None])]


def _flagged(game: Game, row: Row, text: str, *others: str) -> Utterance:
    """Return the texts with the flags that a row of pragdiv's own files carries."""
    cut, refused = _switch(row, "truncated"), _switch(row, "refused") and not text
    origin = _origin(row, game.referents)
    return Utterance(game.id, text, truncated=cut, origin=origin, refused=refused, others=others)


def _origin(row: Row, shown: Sequence[Referent] = ()) -> Origin | None:
    if not (speaker := row.text("speaker_sha256")):
        return None
    guides = tuple(filter(None, texts_in(row, "guides_sha256")))
    history, digest, chosen = (
        row.text(name) or None for name in ("history", "history_sha256", "partner_choice")
    )
    # A table turns the id 42 into the text 42 or 42.0.
    choice = next((r.id for r in shown if as_id(r.id) == as_id(chosen)), chosen) if chosen else None
    return Origin(speaker, guides, _switch(row, "speaker_saw_item"), history, choice, digest)


def _switch(row: Row, column: str) -> bool | None:
    return SWITCHES.get(str(row.get(column)).lower())


def _text_columns(file: Columns, outputs: int | None) -> list[str]:
    """Return the text's column. Several are those that the user named, or with `outputs` numbered ones."""
    if _is_ours(file):
        return ["text"]
    if not (found := file.texts(unless=BY_PEOPLE)):
        raise file.table.lacks(
            "'text'", "text", taken=[*NAMES["input"].split(), *file.named.get("input", ())]
        )
    are_numbered = sum(_number(name) < 0 for name in found) <= 1
    if len(found) > 1 and "text" not in file.named and not (are_numbered and outputs):
        remedy = f" To score them as several texts of an item, add outputs={len(found)}." * are_numbered
        raise UserError(f"{file.undecided('text', *found[:2])}{remedy}")
    return found if "text" in file.named else sorted(found, key=_number)


def _number(column: str) -> int:
    return int(column[len(column.rstrip(digits)) :] or -1)


def _is_ours(file: Columns) -> bool:
    return {"format_version", "text"} <= {*file.table.columns} and file.named.get("text", ["text"]) == [
        "text"
    ]


def _refuse_references(file: Columns, column: str, games: Sequence[Game], said: list[Utterance]) -> None:
    """Refuse a column that only repeats the references, if another column could be the output."""
    if "text" in file.named or "format_version" in file.table.columns:
        return
    if all(normalise(u.text) in map(normalise, g.references) for g, u in zip(games, said, strict=True)):
        for other in file.unknown():
            if other != column and file.is_prose(other):
                raise file.undecided("text", column, other)
