"""From the recorded trials of repeated games to items, each with the history that its speaker had."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from more_itertools import map_reduce

from pragdiv.data.corpus import Corpus, Item, Trial
from pragdiv.errors import UserError
from pragdiv.games import Id, Place, Referent, Turn, id_order

MAX_TURNS = 2_000  # of one dialogue, whose histories together grow with the square of its length


@dataclass(frozen=True, slots=True)
class Recorded:
    """One trial of a dialogue, as people played it."""

    id: Id
    dialogue: Id
    order: tuple[float, ...]  # trials of equal order are simultaneous, so neither is in the other's history
    target: Referent
    distractors: tuple[Referent, ...]
    references: tuple[str, ...]  # the text that was said comes first
    choices: tuple[tuple[Id | None, Id], ...] = ()  # each matcher with what they chose
    repetition: int | None = None  # by default, how often the dialogue has had this target
    partner: Id | None = None
    knows: frozenset[Id] | None = None  # the partners whose turns the speaker took part in; None is all

    @property
    def turn(self) -> Turn:
        """The trial as history. Of several choices it has the commonest, and at a tie a wrong one."""
        counts = Counter(choice for _, choice in self.choices)
        choice = max(counts, key=lambda choice: (counts[choice], choice != self.target.id), default=None)
        return Turn(self.target, self.distractors, self.references[0], choice, self.partner)


def add_dialogues(corpus: Corpus, split: str, trials: Iterable[Recorded]) -> None:
    """Add whole dialogues to a split of the corpus.

    Example:
        corpus = Corpus("captioning", {}, digest="pets-1")
        add_dialogues(corpus, "test", [Recorded("a1", "a", (1,), dog, (cat,), ("a brown dog",)), ...])
    """
    corpus.fixed_contexts = True
    for dialogue in map_reduce(trials, lambda trial: trial.dialogue).values():
        corpus.splits.setdefault(split, []).extend(_items(dialogue))
        for trial in dialogue:
            shown = (trial.target, *trial.distractors)
            options = frozenset(referent.id for referent in shown)
            if trial.choices:
                text = trial.references[0]
                corpus.trials[trial.id] = [Trial(text, options, choice, who) for who, choice in trial.choices]
            for referent in shown:
                if referent not in (known := corpus.unreferred.setdefault(referent.image_id, [])):
                    known.append(referent)


def _items(trials: Sequence[Recorded]) -> list[Item]:
    if len(trials) > MAX_TURNS:
        raise UserError(
            f"The dialogue {trials[0].dialogue} has {len(trials):,} turns, and the limit is {MAX_TURNS:,}. "
            "Check that columns.dialogue= tells the pairs apart, or divide it."
        )
    items: list[Item] = []
    past: list[tuple[Id, Turn]] = []
    mentions = Counter[Id]()
    ordered = sorted(trials, key=lambda trial: (trial.order, id_order(trial.id)))
    for _, simultaneous in groupby(ordered, lambda trial: trial.order):
        now = list(simultaneous)
        for trial in now:
            known = [pair for pair in past if trial.knows is None or pair[1].partner in trial.knows]
            earlier, history = tuple(name for name, _ in known), tuple(turn for _, turn in known)
            mentions[trial.target.id] += 1
            repetition = mentions[trial.target.id] if trial.repetition is None else trial.repetition
            place = Place(len(items) + 1, repetition, earlier, history, trial.partner)
            others = tuple(referent.id for referent in trial.distractors)
            items.append(
                Item(trial.target, trial.references, others, trial.id, history, trial.dialogue, place)
            )
        past += [(trial.id, trial.turn) for trial in now]
    return items
