"""A data set's annotations, whatever format they came in, and the checks that their readers share."""

import pickle
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from more_itertools import always_iterable

from pragdiv.errors import UserError
from pragdiv.games import UNSET, Game, Id, Place, Referent, Task, Turn, id_order, seed_of
from pragdiv.storage.cache import Cache
from pragdiv.storage.files import fingerprint
from pragdiv.text import training_words, words


@dataclass(frozen=True, slots=True)
class Item:
    """A target with what people said of it. Each item becomes one game, with this id and this history."""

    referent: Referent
    references: tuple[str, ...]  # as people wrote them
    distractors: tuple[Id, ...] | None = None  # referents' ids, when the data set fixes them
    id: Id = UNSET  # by default the referent's; give one when a target recurs
    history: tuple[Turn, ...] = ()
    dialogue: Id | None = None  # `dialogues.add_dialogues` fills in these last three
    place: Place | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.id is UNSET:
            object.__setattr__(self, "id", self.referent.id)

    @property
    def partner(self) -> Id | None:
        return self.place.partner if self.place else None

    def game(self, distractors: Iterable[Referent] = ()) -> Game:
        context = self.history, self.dialogue, self.partner, self.place
        return Game(self.referent, tuple(distractors), self.references, self.id, *context)


class Trial(NamedTuple):
    """What a person chose on hearing a text."""

    text: str
    referents: frozenset[Id]
    choice: Id
    participant: Id | None = None


@dataclass
class Corpus:
    """All the items of a data set, by split."""

    task: Task
    splits: dict[str, list[Item]]  # under the publisher's names, such as restval and testA
    digest: str  # of the annotation files' content, and of any option that changes how they are read
    unreferred: dict[Id, list[Referent]] = field(default_factory=dict)  # annotated objects, by image id
    divided: bool = False  # by pragdiv's own rule, since the annotations give no splits
    trials: dict[Id, list[Trial]] = field(default_factory=dict)  # by item
    properties: dict[str, dict[Id, str]] = field(default_factory=dict)  # for `by=`, by key and item
    fixed_contexts: bool = False  # each text was said of its own distractors, so a count picks no others

    def split_names(self, split: str | Sequence[str]) -> list[str]:
        """Return the splits that `split` stands for. `train` includes restval, and `test` testA and testB."""
        pools = {
            "all": list(self.splits),
            "train": ["train", "restval"],
            "test": ["test"] if "test" in self.splits else ["testA", "testB"],
        }
        spelling = {name.lower(): name for name in self.splits}
        names: list[str] = []
        for asked in always_iterable(split):  # Hydra reads a name such as 2017 as a number
            wanted = pools.get(str(asked).lower(), [str(asked)])
            found = [spelling[name.lower()] for name in wanted if name.lower() in spelling]
            if not found:
                raise UserError(
                    f"This data set has no split '{asked}'. Choose from: {', '.join(self.splits)}, all."
                )
            names += found
        if not names:
            raise UserError(f"split is an empty list. Choose from: {', '.join(self.splits)}.")
        return sorted(set(names))

    def items(self, split: str | Sequence[str]) -> list[Item]:
        """Return the split's items in order of id."""
        pooled = [item for name in self.split_names(split) for item in self.splits[name]]
        return sorted(pooled, key=lambda item: id_order(item.id))

    def targets(self) -> dict[Id, Referent]:
        """Return the target of every item, by the item's id."""
        return {item.id: item.referent for items in self.splits.values() for item in items}

    def referents(self) -> dict[Id, Referent]:
        """Return every referent by its id, including those that nobody described."""
        undescribed = [referent for members in self.unreferred.values() for referent in members]
        return {referent.id: referent for referent in (*self.targets().values(), *undescribed)}


def fixed_subset(ids: Sequence[Id], limit: int | None) -> list[int]:
    """Return the positions of a random subset that no seed changes. A larger limit only adds to it."""
    if limit is None or limit >= len(ids):
        return list(range(len(ids)))
    return sorted(sorted(range(len(ids)), key=lambda position: seed_of("limit", ids[position]))[:limit])


def whole_dialogues(games: Sequence[Game], limit: int | None) -> list[Game]:
    """Return the games of a fixed random choice of dialogues, the fewest that hold `limit` games."""
    sizes, chosen, count = Counter(game.dialogue for game in games), set(), 0
    for dialogue in sorted(sizes, key=lambda name: seed_of("limit", name)):
        if limit is None or count < limit:
            chosen.add(dialogue)
            count += sizes[dialogue]
    return [game for game in games if game.dialogue in chosen]


@dataclass(frozen=True)
class TrainingText:
    ranked_words: list[str]  # every training word, most frequent first, ties in alphabetical order
    vocabulary: list[str]  # those that are frequent enough, without special tokens
    utterances: Container[str]  # normalised, with `characters_apart`, so that segmentation plays no part


def read_training_text(corpus: Corpus, min_count: int, count_restval: bool, cache: Cache) -> TrainingText:
    counted, uncounted = (["train", "restval"], []) if count_restval else (["train"], ["restval"])
    texts = [
        [text for name in names for item in corpus.splits.get(name, []) for text in item.references]
        for names in (counted, uncounted)
    ]
    # By the texts themselves, since a user's own class may give any digest.
    stored = cache.get("training-text", fingerprint(texts), lambda: _count_words(*texts))
    return TrainingText(
        ranked_words=[word for word, _ in stored["counts"]],
        vocabulary=[word for word, frequency in stored["counts"] if frequency >= min_count],
        utterances=frozenset(stored["utterances"]),
    )


def _count_words(counted: list[str], uncounted: list[str]) -> dict[str, object]:
    counts = Counter(word for text in counted for word in training_words(text))
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    utterances = {" ".join(words(text, by_character=True)) for text in counted + uncounted}
    return {"counts": ranked, "utterances": list(utterances)}


@contextmanager
def expecting(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a malformed file raises into a message."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, EOFError, pickle.UnpicklingError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{path} is not {kind}: {cause}. Check the path, or replace the file with a whole copy."
        ) from error


def checked_ids(ids: Iterable[Id]) -> None:
    counts = Counter(ids)
    if not counts:
        raise ValueError("it holds no annotations")
    for item_id, count in counts.items():
        if count > 1 or not isinstance(item_id, int | str):
            raise ValueError(f"the id {item_id!r} " + ("repeats" if count > 1 else "is no number or name"))


def checked_texts(texts: list[str], item_id: Id) -> list[str]:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"item {item_id} lacks the text of its sentences")
    return texts


def inner_path(name: str) -> str:
    """Refuse a path that leaves its folder, since a missing image would be downloaded to it."""
    if name.startswith("/") or (".." in name and ".." in PurePosixPath(name).parts):
        raise ValueError(f"the image '{name}' lies outside the image folder")
    return name
