"""What the columns of a user's table stand for. The same names hold in data, predictions and answers."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from more_itertools import always_iterable

from pragdiv.attributes import MalformedInput, input_key
from pragdiv.data.locations import is_picture
from pragdiv.data.user_files.boxes import BoxColumns
from pragdiv.data.user_files.ids import match_aliases, match_names
from pragdiv.data.user_files.rows import AND, Row, Table, column_name, conditions, family
from pragdiv.data.user_files.tables import read_table
from pragdiv.errors import UserError
from pragdiv.games import Id, Referent
from pragdiv.progress import examples, say_once

log = logging.getLogger(__name__)

Named = Mapping[str, Any]  # the user's `columns.ROLE=NAME`, and under "where" the rows to read
Matches = list[tuple[Row, Id, Id | None]]  # each row, what it calls its game, and that game's id if known

# By role. "key" and "value" are the two sides of a JSON map.
NAMES = {
    "id": "id image_id img_id ref_id region_id ann_id annotation_id cocoid imgid question_id key",
    "image": "image file file_name filename image_name image_file image_filename image_path img img_name "
    "img_path path filepath file_path",
    "input": "mr meaning_representation input",
    "text": "text caption expression sentence sent phrase description reference utterance alt_text",
    "choice": "choice answer response",
    "participant": "participant participant_id prolific_pid worker_id workerid rater rater_id subject_id "
    "annotator annotator_id participant_private_id subject",
    "dialogue": "dialogue dialogue_id dialog_id conversation_id pair pair_id dyad dyad_id game_id gameid",
    "turn": "turn turn_id turn_num turn_number turn_index trial_num trial_number",
    "partner": "partner partner_id",
    "repetition": "repetition rep rep_num",
    "split": "split splits subset partition set",
    "category": "category category_id",
    "distractors": "distractors distractor distractor_ids options",
    "box": "box bbox",
    "corners": "xyxy box_xyxy bbox_xyxy bbox_2d",
}
FOUR_COLUMNS = {
    "box": ("x y w h", "x y width height", "left top width height"),
    "corners": ("x1 y1 x2 y2", "xmin ymin xmax ymax", "x_min y_min x_max y_max", "left top right bottom"),
}
CODE_NAMES = ("item", "code")
# Words in a column's name that say whose text it holds.
BY_A_MODEL = (
    "prediction pred predicted generated generation output hypothesis hyp candidate result answer response"
)
BY_PEOPLE = "reference ref gt gold truth human"
LAST_RESORTS = (*BY_A_MODEL.split(), "comment", "title", "raw", "value", "ref", "conversation", "message")
# Published files with several columns of text, known by those columns.
PUBLISHED = {("caption_str", "reference_strs"): {"text": "caption_str"}}  # TextCaps
# How VizWiz, Mechanical Turk, Prolific and their like mark work that is not to be used.
REJECTED_FLAGS = ("is_rejected", "is_precanned", "rejected", "was_cancelled", "_tainted")
REJECTED_STATES = ("rejected", "returned", "timed-out", "timed out")
BLANKS = ("", "na", "n/a", "nan", "null", "undefined", "none")  # as R, pandas, jsPsych and PsychoPy write it

SAMPLE = 200


class Columns:
    """A file's table, and the column of each role: the one that the user named, or else the usual one."""

    def __init__(self, path: Path, named: Named | None = None) -> None:
        self.path, self.table = path, _read(path, named or {})
        self.where = (named or {}).get("where")
        self.table.select(self.where, named_columns=[*(named or {}).values()])
        self.rows, present = self.table.rows, set(self.table.columns)
        usual = next((roles for keys, roles in PUBLISHED.items() if present >= set(keys)), {})
        self.named = _lists(usual) | _lists(named or {})
        for role, names in self.named.items():
            if absent := [name for name in names if not self.table.has(name)]:
                raise self.table.lacks(f"'{absent[0]}'", role)

    def announce(self, **taken: str | Sequence[str] | None) -> None:
        roles = [f"{role}={','.join(always_iterable(names))}" for role, names in taken.items() if names]
        rows = f" ({len(self.rows):,} rows where {self.where})" if self.where else ""
        say_once(log, f"Columns of {self.path}: {' '.join(roles)}{rows}")

    def find(self, role: str) -> str | None:
        return self._only(role, self._candidates(role))

    def first(self, role: str, names: Iterable[str]) -> str | None:
        """Return the column that the user named for the role, or else the first of `names` with values."""
        names = self.named.get(role) or [name for name in names if name not in self._claimed]
        return next((name for name in names if name in self.table.columns and self._sample(name)), None)

    def image(self) -> str | None:
        found = self._candidates("image")
        files = [name for name in found if any(map(is_picture, self._sample(name)))] or found
        if len({tuple(Path(str(value)).name for value in self._sample(name)) for name in files}) == 1:
            return max(files, key=lambda name: len(str(self._sample(name))))  # a path beside its file's name
        return self._only("image", files)

    def texts(self, unless: str = "", resorts: Sequence[str] = LAST_RESORTS) -> list[str]:
        """Return the text's column, or its numbered ones. A name with a word of `unless` comes last."""
        if "text" in self.named:
            return self.named["text"]
        families: dict[str, list[str]] = {}
        for name in self.table.columns:
            if name not in self._claimed:
                families.setdefault(family(name), []).append(name)
        usual = [*NAMES["text"].split(), "prediction"]
        hints = {*usual, *BY_A_MODEL.split(), *BY_PEOPLE.split()}
        found = [
            stem
            for stem, names in families.items()
            if stem in usual or (_words_of(stem) & hints and self.is_prose(names[0]))
        ]
        found = [stem for stem in found if not _words_of(stem) & set(unless.split())] or found
        found = found or [stem for stem in resorts if stem in families][:1]
        self._only("text", [families[stem][0] for stem in found])
        return families[found[0]] if found else []

    def unknown(self) -> list[str]:
        """Return the columns whose names say nothing of their content."""
        known = {*" ".join(NAMES.values()).split(), *BY_PEOPLE.split()}
        return [name for name in self.table.columns if not _words_of(name) & known and name not in known]

    def is_prose(self, name: str) -> bool:
        """Return whether a column holds sentences that differ, unlike a prompt, a score or a model's name."""
        sample = [str(value) for value in self._sample(name) if not isinstance(value, dict)]
        phrases = sum(bool(re.search(r"[^\W\d] [^\W\d]|[^\0-~]", value)) for value in sample)
        return phrases > len(sample) / 5 and (len(set(sample)) > 1 or len(self.rows) == 1)

    def box(self) -> BoxColumns | None:
        for role in FOUR_COLUMNS:
            if role in self.named:
                if len(self.named[role]) not in (1, 4):
                    raise UserError(f"columns.{role}= takes one column or four, not {len(self.named[role])}.")
                return BoxColumns(tuple(self.named[role]), role == "corners")
        present = set(self.table.columns)
        forms = [BoxColumns((name,), role == "corners") for role in FOUR_COLUMNS if (name := self.find(role))]
        for role, spellings in FOUR_COLUMNS.items():
            forms += [BoxColumns(tuple(names.split()), role == "corners") for names in spellings]
        if whole := next((form for form in forms if present >= set(form.names)), None):
            return whole
        for form in sorted(
            forms, key=lambda form: (-len(present.intersection(form.names)), "w" in form.names)
        ):
            if present >= set(form.names[:2]):
                lacking = next(name for name in form.names if name not in present)
                raise self.table.lacks(f"'{lacking}' to complete the box", "box")
        return None

    def id_column(self, boxes: bool) -> str:
        if not boxes and "ref_id" in self.table.columns and "id" not in self.named:
            raise UserError(
                f"{self.path} is keyed by ref_id, so it is about referring expressions, and this data set "
                "has captions. Set dataset= to the one that the file was made for."
            )
        # A plain `id` comes after the task's own name: in COCO's files it numbers the captions.
        ranked = ["ref_id", "id", "ann_id"] if boxes else ["image_id", "cocoid", "img_id", "id"]
        names = [*ranked, *([] if boxes else self._candidates("image")), *NAMES["id"].split()]
        by_picture = "image" in self.named and "id" not in self.named and not boxes
        if (key := self.image() if by_picture else self.first("id", names)) is None:
            raise self.table.lacks("'id'", "id")
        return key

    def input_column(self, targets: Mapping[Id, Referent]) -> str | None:
        """Return the column that repeats the targets' inputs. It comes before an id, which may count rows."""
        inputs = {input_key(target.text) for target in targets.values() if target.text}
        if not inputs or ("id" in self.named and "input" not in self.named):
            return None
        column = self.first("input", NAMES["input"].split())
        if "input" in self.named or not self.first("id", NAMES["id"].split()):
            if column is None:
                raise self.table.lacks("'input' or 'id'", "input")
            return column
        with suppress(MalformedInput):  # such as a prompt that holds the input
            return (
                column if inputs & {input_key(str(value)) for value in self._sample(column or "")} else None
            )
        return None

    def items(self, targets: Mapping[Id, Referent], key: str) -> Matches:
        referents = [r if r.id == game else replace(r, id=game) for game, r in targets.items()]
        boxes = any(referent.box for referent in referents)
        written = [row.id(key) for row in self.rows]
        first = "picture" if key in self._candidates("image") else "id"
        if boxes and key == "image_id" and "id" not in self.named:
            # Tools made for COCO's captions put an object's annotation id there.
            matched = match_aliases(written, referents)
            if not matched or {*written} <= {referent.image_id for referent in referents}:
                raise UserError(
                    f"{self.path} is keyed by image_id, and this data set's items are objects in images. "
                    "Key it by ref_id, or set columns.id=image_id if those are ref_ids, or correct dataset=."
                )
        elif key in ("ann_id", "annotation_id"):
            matched = match_aliases(written, referents) or match_names(written, referents)
        else:
            matched = match_names(written, referents, first)
        return [(row, name, matched.get(name)) for row, name in zip(self.rows, written, strict=True)]

    def leave_out(self, column: str, is_mark: Callable[[str], bool], reason: str) -> None:
        if not (kept := [row for row in self.rows if not is_mark(str(row.get(column)).lower())]):
            raise UserError(f"All the rows of {self.path} {reason}. Give a file with others.")
        if len(kept) < len(self.rows):
            say_once(log, f"Left out {len(self.rows) - len(kept):,} rows of {self.path} that {reason}.")
        self.rows = kept

    def leave_out_rejected(self) -> None:
        """Leave out the work that is marked as rejected, unless `where=` speaks of that mark."""
        for name in (name for name in self.table.columns if name not in conditions(self.where).values()):
            reason = f"are marked as rejected in {name}"
            if name.endswith("status"):
                self.leave_out(name, lambda state: state in REJECTED_STATES, reason)
            elif name == "reject":  # Mechanical Turk's column holds the reason
                self.leave_out(name, lambda mark: mark not in (*BLANKS, "false", "0", "0.0", "no"), reason)
            elif name in REJECTED_FLAGS:
                self.leave_out(name, lambda mark: mark in ("true", "1", "1.0", "yes", "x"), reason)

    @property
    def _claimed(self) -> set[str]:
        return {name for names in self.named.values() for name in names}

    def _candidates(self, role: str) -> list[str]:
        usual = [name for name in NAMES[role].split() if name in self.table.columns]
        return self.named.get(role) or [name for name in usual if name not in self._claimed]

    def _only(self, role: str, found: list[str]) -> str | None:
        if len(found) > 1:
            raise self.undecided(role, *found[:2])
        return found[0] if found else None

    def undecided(self, role: str, first: str, second: str) -> UserError:
        return UserError(
            f"{self.path} has both '{first}' and '{second}', and either could be the {role}. "
            f"Set columns.{role}={first} or columns.{role}={second}."
        )

    def _sample(self, name: str) -> list[Any]:
        return list(islice((value for row in self.rows if (value := row.get(name)) is not None), SAMPLE))


def share_out(named: Named, files: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
    """Give each file those of the user's columns and conditions that it has. Every name must be in some file.

    If the `dataset` file also holds the `predictions`, the text that was named is the prediction.
    """
    wanted, chosen = _lists(named), conditions(named.get("where"))
    tables = {use: _read(path, named) for use, path in files.items()} if wanted or chosen else {}
    shares: dict[str, dict[str, Any]] = {use: {} for use in files}

    def files_with(setting: str, names: list[str]) -> list[str]:
        if uses := [use for use, table in tables.items() if all(map(table.has, names))]:
            return uses
        found = " ".join(f"{t.path} has: {examples(t.columns, 20)}." for t in tables.values())
        remedy = found or "It is for dataset.file=, predictions= and listener.answers=."
        raise UserError(f"{setting} names no column of your files. {remedy}")

    for condition, column in chosen.items():
        for use in files_with(f"where={condition}", [column]):
            shares[use]["where"] = AND.join(filter(None, [shares[use].get("where"), condition]))
    for role, names in wanted.items():
        having = files_with(f"columns.{role}={','.join(names)}", names)
        if role == "text" and "predictions" in having and "dataset" in having:
            having.remove("dataset")
        for use in having:
            shares[use][role] = ",".join(names)
    return shares


def _read(path: Path, named: Named) -> Table:
    usual = [*NAMES.values(), *FOUR_COLUMNS["box"], *FOUR_COLUMNS["corners"]]
    chosen = [name for names in _lists(named).values() for name in names]
    chosen += [name.partition(".")[0] for name in chosen]
    return read_table(path, {*" ".join(usual).split(), *CODE_NAMES, *LAST_RESORTS, *chosen})


def _lists(named: Named) -> dict[str, list[str]]:
    if unknown := [role for role in named if role not in (*NAMES, "where")]:
        raise UserError(f"There is no key columns.{unknown[0]}. Choose from: {', '.join(NAMES)}.")
    given = {role: names for role, names in named.items() if names is not None and role != "where"}
    parted = {role: n if isinstance(n, list) else str(n).split(",") for role, n in given.items()}
    return {role: [column_name(str(name)) for name in names] for role, names in parted.items()}


def _words_of(name: str) -> set[str]:
    return {word.removesuffix("s") for word in re.split(r"[_.]", name)}
