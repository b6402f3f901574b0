"""PhotoBook's reference chains (Haber et al. 2019; Takmaz et al. 2020 and 2023), split by game."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from more_itertools import map_reduce, split_before

from pragdiv.data.corpus import Corpus, expecting
from pragdiv.data.dialogues import Recorded, add_dialogues
from pragdiv.data.locations import DataFile, absolute
from pragdiv.data.pickles import read_pickle
from pragdiv.data.repository import RepositoryDataModule
from pragdiv.data.user_files.tables import read_table
from pragdiv.games import UNKNOWN_PARTNER, Id, Referent
from pragdiv.progress import say_once
from pragdiv.storage.cache import Cache
from pragdiv.text import plain_text

log = logging.getLogger(__name__)

DOMAINS = ("appliances", "food", "indoor", "outdoor", "vehicles")
# The files' own parts divide chains, not games, so they are pooled.
PICKLES = [
    f"chains-domain-specific/{domain}/{part}_text_utterances.pickle"
    for domain in DOMAINS
    for part in ("train", "val", "test")
]


class Mention(NamedTuple):
    game: int
    round: int
    message: int
    target: int
    images: list[int]
    text: str


class Line(NamedTuple):
    """An item of Takmaz et al.'s."""

    number: int
    target: int
    images: list[int]
    references: list[str]  # its chain, with its own mention first
    position: int  # in its chain, from 0


class PhotoBookDataModule(RepositoryDataModule):
    """An item is a mention of a photograph, with an id such as 1080/2/031 for its game, round and message.

    `items` is a file of Takmaz et al.'s test items, which then take the place of the test split.
    """

    default_backbone = "resnet50"
    default_listener, spare_listeners = "backoff", ("l0",)
    decoder_defaults = MappingProxyType({"guide": "l0"})

    def __init__(
        self,
        name: str,
        cache: Cache,
        splits_url: str | None = None,
        items: Path | str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, cache, **settings)
        self.use_dialogue_defaults()
        self.folder = self.root / name
        self.pickles = self.published_files(self.folder, PICKLES)
        [self.splits] = self.published_files(self.folder, ["data_splits.json"], splits_url)
        self.numbered_file = absolute(items) if items else None
        self.annotation_files += [DataFile("items", self.numbered_file)] if self.numbered_file else []
        self._photographs: dict[int, Referent] = {}

    def image_folders(self) -> dict[str, Path]:
        return {"photobook_coco_images": self.images or self.folder / "images"}

    def read(self) -> Corpus:
        self.fetch_annotations()
        rows = self.cache.get("photobook-mentions", self.pickles, lambda: _mentions(self.pickles))
        with expecting(self.splits, "PhotoBook's split of the games"):
            listed = json.loads(self.splits.read_bytes())
            split_of = {int(game): split for split, games in listed.items() for game in games}
        mentions = map_reduce((Mention(*row) for row in rows), lambda mention: split_of.get(mention.game))
        corpus = Corpus("captioning", {}, self.cache.key("photobook", self.sources()))
        for split in listed:
            if split == "test" and self.numbered_file:
                add_dialogues(corpus, split, self._published(self.numbered_file, mentions.get(split, [])))
            else:
                add_dialogues(corpus, split, self._recorded(mentions.get(split, [])))
        return corpus

    def _recorded(self, mentions: Sequence[Mention]) -> Iterator[Recorded]:
        in_message = Counter[str]()
        for said in mentions:
            name = f"{said.game:04}/{said.round}/{said.message:03}"
            in_message[name] += 1  # one message may mention several photographs
            name += f"/{in_message[name]}" * (in_message[name] > 1)
            yield Recorded(name, said.game, (said.round, said.message), *self._shown(said), (said.text,))

    def _published(self, path: Path, mentions: Sequence[Mention]) -> Iterator[Recorded]:
        """Put each chain back into its game, so that distractors have a history as the target does.

        Were a chain alone in a listener's memory, the only photograph with a history would be the target.
        So where the game is not found, the speaker knows the chain, but each mention has a new listener.
        """
        games = map_reduce(mentions, lambda said: _key(said.text, said.images), lambda said: said.game, set)
        rounds = {(said.game, frozenset(said.images)): said.round for said in mentions}
        lines, taken, alone = _lines(path), set[tuple[int, int]](), 0
        for chain in split_before(lines, lambda line: line.position == 0):
            votes = Counter(g for line in chain for g in games.get(_key(line.references[0], line.images), ()))
            (game, most), (_, next_most) = [*votes.most_common(2), (0, 0), (0, 0)][:2]
            order = [rounds.get((game, frozenset(line.images)), 0) for line in chain]
            is_ordered = all(first < second for first, second in pairwise([0, *order]))
            is_found = most > next_most and is_ordered and (game, chain[0].target) not in taken
            taken |= {(game, chain[0].target)} if is_found else set()
            alone += 0 if is_found else len(chain)
            dialogue: Id = game if is_found else f"chain-{chain[0].number}"
            for at, line in enumerate(chain):
                place, partner = (order[at], None) if is_found else (at, f"{UNKNOWN_PARTNER}{at}")
                said = tuple(line.references)
                yield Recorded(line.number, dialogue, (place,), *self._shown(line), said, partner=partner)
        if alone:
            count = f"{alone:,} of the {len(lines):,} items of {path.name}"
            say_once(
                log, f"The games of {count} are not in PhotoBook's files, so no listener remembers them."
            )

    def _shown(self, said: Mention | Line) -> tuple[Referent, tuple[Referent, ...]]:
        others = (image for image in dict.fromkeys(said.images) if image != said.target)
        return self._photograph(said.target), tuple(map(self._photograph, others))

    def _photograph(self, image: int) -> Referent:
        if image not in self._photographs:
            [folder] = self.image_folders().values()
            self._photographs[image] = Referent(image, str(folder / f"COCO_train2014_{image:012}.jpg"))
        return self._photographs[image]


def _mentions(paths: Sequence[Path]) -> list[Mention]:
    found = {}
    for path in paths:
        with expecting(path, "one of PhotoBook's files of utterances"):
            for key, said in read_pickle(path).items():
                game, round_number, message, target = map(int, key)
                images, text = list(map(int, said["image_set"])), plain_text(" ".join(said["utterance"]))
                found[key] = Mention(game, round_number, message, target, images, text)
    return sorted(mention for mention in found.values() if mention.text)


def _lines(path: Path) -> list[Line]:
    lines: list[Line] = []
    for number, row in enumerate(read_table(path, ("images", "target", "text", "previous")).rows, 1):
        with expecting(path, "a file of Takmaz et al.'s items"):
            target, images = int(row.cells["target"]), list(map(int, row.cells["images"]))
            text, chain = plain_text(row.cells["text"]), list(map(plain_text, row.cells["references"]))
            previous = plain_text(row.cells["previous"] or "")
        if previous and not (
            lines and lines[-1].target == target and _spells(lines[-1].references[0], previous)
        ):
            raise row.error(
                "its previous mention is not the line before. Keep each chain whole and in order."
            )
        position = lines[-1].position + 1 if previous else 0
        if not (position < len(chain) and _spells(chain[position], text)):
            raise row.error(
                f"it is mention {position + 1} of its chain, but its text is not that entry of its "
                "references. List the whole chain there, in order."
            )
        own = chain.pop(position)
        lines.append(Line(number, target, images, [own, *chain], position))
    return lines


def _spells(whole: str, text: str) -> bool:
    """Return whether the text is the whole one, but for the rare words that it has as <unk>."""
    words, said = whole.split(), text.split()
    return len(words) == len(said) and all(b in (a, "<unk>") for a, b in zip(words, said, strict=True))


def _key(text: str, images: Sequence[int]) -> tuple[str, frozenset[int]]:
    """Return what a mention is known by in both extractions, which divide their words differently."""
    return re.sub(r"[^a-z0-9]", "", text.lower()), frozenset(images)
