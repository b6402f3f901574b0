"""What the columns of a user's table stand for. The same names hold in data, predictions and answers."""

import ast
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from pragdiv.data.locations import is_picture
from pragdiv.data.user_files.ids import match_aliases, match_names
from pragdiv.data.user_files.tables import Row, Table, column_name, family, read_table
from pragdiv.errors import UserError
from pragdiv.games import Box, Id, Referent
from pragdiv.progress import examples, say_once
from pragdiv.text import MARKERS, plain_text

log = logging.getLogger(__name__)

Named = Mapping[str, Any]  # the user's `columns.ROLE=NAME`

# By role. "key" and "value" are the two sides of a JSON map.
NAMES = {
    "id": "id image_id img_id ref_id region_id ann_id annotation_id cocoid imgid question_id key",
    "image": "image file file_name filename image_name image_file image_filename image_path img img_name "
    "img_path path filepath file_path",
    "text": "text caption expression sentence sent phrase description reference utterance alt_text",
    "choice": "choice answer response",
    "participant": "participant participant_id prolific_pid worker_id workerid rater rater_id subject_id "
    "annotator annotator_id subject",
    "split": "split splits subset partition set",
    "category": "category category_id",
    "distractors": "distractors distractor distractor_ids",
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
LAST_RESORTS = (*BY_A_MODEL.split(), "comment", "title", "raw", "value")
# Published files with several columns of text, known by those columns.
PUBLISHED = {("caption_str", "reference_strs"): {"text": "caption_str"}}  # TextCaps
REJECTED = ("is_rejected", "is_precanned")  # VizWiz's own reader drops these

FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#ERROR!")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
# Scripts that leave no spaces, each with a mean length that its words stay under.
UNSPACED = {"[\u3040-\u30ff\u3400-\u9fff]+": 3.5, "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+": 10}
SAMPLE = 200
BOX_OVERHANG = 0.02  # of the image's side: annotators draw a little past the edge


@dataclass(frozen=True)
class BoxColumns:
    names: tuple[str, ...]
    corners: bool = False

    def read(self, row: Row) -> Box | None:
        values = [row.get(name) for name in self.names]
        if all(value in (None, []) for value in values):
            return None
        if len(values) == 1:
            values = _four_values(row, values[0])
        x, y, width, height = (
            row.as_number(v, name) for v, name in zip(values, self.names * 4, strict=False)
        )
        if self.corners:
            width, height = round(width - x, 9), round(height - y, 9)
        if min(width, height) < 0:
            raise row.error(f"the box has a negative width or height. Check {', '.join(self.names)}.")
        return x, y, width, height


class Columns:
    """A file's table, and the column of each role: the one that the user named, or else the usual one."""

    def __init__(self, path: Path, named: Named | None = None) -> None:
        self.path, self.table = path, _read(path, named or {})
        self.rows, present = self.table.rows, set(self.table.columns)
        usual = next((roles for keys, roles in PUBLISHED.items() if present >= set(keys)), {})
        self.named = _lists(usual) | _lists(named or {})
        for role, names in self.named.items():
            if absent := [name for name in names if name not in present]:
                raise self.table.lacks(f"'{absent[0]}'", role)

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

    def items(self, targets: Mapping[Id, Referent], key: str | None = None) -> list[tuple[Id, Id | None]]:
        """Return what each row calls its game, and that game's id if it is among the keys of `targets`."""
        referents = [r if r.id == game else replace(r, id=game) for game, r in targets.items()]
        boxes = any(referent.box is not None for referent in referents)
        if not boxes and "ref_id" in self.table.columns and "id" not in self.named:
            raise UserError(
                f"{self.path} is keyed by ref_id, so it is about referring expressions, and this data set "
                "has captions. Set dataset= to the one that the file was made for."
            )
        # A plain `id` comes after the task's own name: in COCO's files it numbers the captions.
        ranked = ["ref_id", "id", "ann_id"] if boxes else ["image_id", "cocoid", "img_id", "id"]
        names = [*ranked, *([] if boxes else self._candidates("image")), *NAMES["id"].split()]
        if "image" in self.named and "id" not in self.named and not boxes:
            key = key or self.image()
        if (key := key or self.first("id", names)) is None:
            raise self.table.lacks("'id'", "id")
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
        return [(name, matched.get(name)) for name in written]

    def accepted(self) -> list[Row]:
        """Return the rows without the captions that their publisher has marked as rejected."""
        marks = [name for name in REJECTED if name in self.table.columns]
        rows = [row for row in self.rows if not any(str(row.get(m)).lower() in ("true", "1") for m in marks)]
        if dropped := len(self.rows) - len(rows):
            say_once(log, f"Left out {dropped:,} texts of {self.path} that are marked {' or '.join(marks)}.")
        return rows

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
    """Give each file those of the user's `columns` that it has. Every name must be in some file.

    If the `dataset` file also holds the `predictions`, the text that was named is the prediction.
    """
    wanted = _lists(named)
    tables = {use: _read(path, named) for use, path in files.items()} if wanted else {}
    shares: dict[str, dict[str, Any]] = {use: {} for use in files}
    for role, names in wanted.items():
        if not (having := [use for use, table in tables.items() if set(names) <= set(table.columns)]):
            found = " ".join(f"{t.path} has: {examples(t.columns, 20)}." for t in tables.values())
            remedy = found or "It is for dataset.file=, predictions= and listener.answers=."
            raise UserError(f"columns.{role}={','.join(names)} names no column of your files. {remedy}")
        if role == "text" and "predictions" in having and "dataset" in having:
            having.remove("dataset")
        for use in having:
            shares[use][role] = ",".join(names)
    return shares


def texts_in(row: Row, column: str) -> list[str]:
    """Return the texts of a cell that holds one, a list, a printed list, or objects that each have one."""
    value = row.get(column)
    if isinstance(value, str) and re.fullmatch(r"""\[\s*(["'{].*["'}]\s*)?\]""", value, re.DOTALL):
        value = _printed_list(row, column, value)
    texts = []
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict):
            keys = (*NAMES["text"].split(), "generated_text", *LAST_RESORTS)
            entry = next((entry[key] for key in keys if key in entry), entry)
        if (text := plain_text(row.as_text(entry, column))) in FORMULA_ERRORS:
            raise row.error(f"a spreadsheet has replaced the text by {text}. Format the column as text.")
        texts.append(text)
    return texts


def note_oddities(source: object, texts: Sequence[str]) -> None:
    """Say what would make the scores of these texts surprising."""
    if marked := [found[0] for text in texts if (found := MARKERS.search(text))]:
        say_once(
            log, f"{len(marked):,} texts of {source} hold markers such as {marked[0]}, which do not count."
        )
    foreign = " ".join(text for text in texts if not text.isascii())
    for script, longest in UNSPACED.items():
        if (runs := re.findall(script, foreign)) and fmean(map(len, runs)) > longest:
            say_once(
                log,
                f"Texts of {source} seem to have no white space between words ({max(runs, key=len):.20}), so "
                "whole phrases count as one word. Segment the references and the predictions with one tool.",
                logging.WARNING,
            )


def reaches_outside(box: Box, size: tuple[int, int]) -> bool:
    return any(
        start < -BOX_OVERHANG * side
        or start + length > (1 + BOX_OVERHANG) * side
        or start >= side
        or start + length <= 0
        for start, length, side in zip(box[:2], box[2:], size, strict=True)
    )


def refuse_fractions(path: Path, boxes: list[Box]) -> None:
    if boxes and all(max(box) <= 1 for box in boxes) and any(map(any, boxes)):
        raise UserError(f"The boxes in {path} are fractions of the image. Give them in pixels.")


def _read(path: Path, named: Named) -> Table:
    usual = [*NAMES.values(), *FOUR_COLUMNS["box"], *FOUR_COLUMNS["corners"]]
    chosen = [name for names in _lists(named).values() for name in names]
    return read_table(path, {*" ".join(usual).split(), *CODE_NAMES, *LAST_RESORTS, *chosen})


def _lists(named: Named) -> dict[str, list[str]]:
    if unknown := [role for role in named if role not in NAMES]:
        raise UserError(f"There is no key columns.{unknown[0]}. Choose from: {', '.join(NAMES)}.")
    return {
        role: [
            column_name(str(name)) for name in (names if isinstance(names, list) else str(names).split(","))
        ]
        for role, names in named.items()
        if names is not None
    }


def _words_of(name: str) -> set[str]:
    return {word.removesuffix("s") for word in re.split(r"[_.]", name)}


def _printed_list(row: Row, column: str, value: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    # NumPy prints no commas, and Python would join such strings into one.
    if not QUOTED.sub("", value).strip("[] \n"):
        value = f"[{', '.join(QUOTED.findall(value))}]"
    try:
        return list(ast.literal_eval(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise row.error(f"'{column}' holds a list that is cut or misquoted. Give each text a row.") from error


def _four_values(row: Row, value: object) -> list[object]:
    if isinstance(value, str):
        inside = value.strip("[]() ")
        value = inside.split(",") if inside.count(",") == 3 else re.split(r"\s*;\s*|\s+", inside)
    if not isinstance(value, list) or len(value) != 4:
        raise row.error(f"a box is four numbers (x, y, width, height), not {value!r:.60}.")
    return value
