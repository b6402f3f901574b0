"""What the agents of a dialogue know, which is all that `history=` changes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from pragdiv.errors import UserError
from pragdiv.games import Game, Id, Origin, Place, Turn, Utterance, seed_of
from pragdiv.progress import examples
from pragdiv.storage.files import fingerprint

# How to get back the turns that texts were written after, by their value of `history=`.
REMEDIES = {
    "given": "To score them after the turns as they are now, add history=given.",
    "none": "To score them on the data as it is now, decode them again.",
    "shuffled": "Give the same seed= and split= too, or in Python the same seed and games.",
    "own": "Score every earlier turn of their dialogues with them.",
}


def with_history(
    games: Sequence[Game], source: str | None, seed: int = 0, pool: Sequence[Game] = ()
) -> list[Game]:
    """Return the games with the history that `source` names, or with None as they are.

    `own` leaves it empty, for self-play to fill. `shuffled` draws on the `pool`, or else on the games.
    """
    games = placed(games)
    if source in ("own", "shuffled") and not any(game.place for game in games):
        raise UserError(
            f"history={source} is for dialogues, and these games form none. Use dataset=tangrams or "
            "dataset=photobook, set columns.dialogue= for your file, or give each Game its dialogue."
        )
    is_due = source == "shuffled" and any(game.place and game.place.history != source for game in games)
    strangers = _strangers(placed(pool or games), seed) if is_due else {}

    def told(game: Game) -> Game:
        if source is None or (game.place and game.place.history == source):
            return game
        if (place := game.place) is None:
            return game if source == "given" else replace(game, history=())
        known = place
        if source == "shuffled":  # what the other pair knew at the same turn
            known = strangers[game.dialogue][: place.turn][-1]
        history = known.given if source in ("given", "shuffled") else ()
        return replace(game, history=history, partner=known.partner, place=replace(place, history=source))

    return list(map(told, games))


def placed(games: Sequence[Game]) -> list[Game]:
    """Give a place to each game that names its dialogue and has none. They count in the order of the list."""
    earlier: dict[Id, tuple[Id, ...]] = {}
    mentions, found = Counter[tuple[Id, Id]](), []
    for game in games:
        if game.dialogue is not None and game.place is None:
            before = earlier.get(game.dialogue, ())
            earlier[game.dialogue] = (*before, game.id)
            mentions[about := (game.dialogue, game.target.id)] += 1
            game = replace(
                game, place=Place(len(before) + 1, mentions[about], before, game.history, game.partner)
            )
        found.append(game)
    return found


def is_self_play(games: Sequence[Game]) -> bool:
    return any(game.place and game.place.history == "own" for game in games)


def as_played(games: Sequence[Game], utterances: Sequence[Utterance], human: bool) -> list[Game]:
    """Return the games as they stood when these texts were said. Only `history=own` depends on the texts."""
    if not is_self_play(games):
        return list(games)
    if human:
        return [replace(game, history=game.place.given) if game.place else game for game in games]
    turns = {game.id: turn_of(game, said) for game, said in zip(games, utterances, strict=True)}
    return [after(game, turns) for game in games]


def with_histories_noted(games: Sequence[Game], utterances: Sequence[Utterance]) -> list[Utterance]:
    """Record in each text's origin which earlier turns it was written after."""
    return [
        replace(said, origin=replace(said.origin, history=game.place.history, history_sha256=_digest(game)))
        if said.origin and game.place
        else said
        for game, said in zip(as_played(games, utterances, human=False), utterances, strict=True)
    ]


def written_under(origins: Iterable[Origin | None]) -> str | None:
    """Return the value of `history=` that the texts were written under, if that is known."""
    if len(sources := sorted({origin.history for origin in origins if origin and origin.history})) > 1:
        raise UserError(
            f"These texts were written under history={' and history='.join(sources)}. Score them apart, "
            "or set history= for them all."
        )
    return min(sources, default=None)


def refuse_other_histories(games: Sequence[Game], utterances: Sequence[Utterance]) -> None:
    """Refuse texts that were written under the games' value of `history=`, and yet after other turns."""
    changed = {
        game.id: game.place.history
        for game, said in zip(as_played(games, utterances, human=False), utterances, strict=True)
        if game.place
        and said.origin
        and said.origin.history == game.place.history
        and said.origin.history_sha256 not in (None, _digest(game))
    }
    if changed:
        source = min(changed.values())
        raise UserError(
            f"{len(changed):,} texts ({examples(changed)}) were written under history={source} after other "
            "earlier turns, or for other targets, than they would be scored with. Read the data as their "
            f"run did: its metrics.json and details.json have the settings. {REMEDIES[source]}"
        )


def _digest(game: Game) -> str:
    """Return a hash of a game's target and history. Self-play's texts may be edited, so they are left out."""
    is_own = is_self_play([game])
    turns = [
        (turn.target.id, turn.partner == game.partner, None if is_own else (turn.text, turn.choice))
        for turn in game.history
    ]
    return fingerprint(game.target.id, turns)


def turn_of(game: Game, said: Utterance) -> Turn:
    choice = said.origin.partner_choice if said.origin else None
    return Turn(game.target, game.distractors, said.text, choice, game.partner)


def after(game: Game, turns: Mapping[Id, Turn]) -> Game:
    """Return the game with those of `turns` as its history that come before it. Silence is no turn."""
    earlier = game.place.earlier if game.place else ()
    return replace(game, history=tuple(turns[name] for name in earlier if name in turns and turns[name].text))


def _strangers(games: Sequence[Game], seed: int) -> dict[Id | None, list[Place]]:
    """Return for each dialogue the places of another, where possible one that began with the same options."""
    ordered = sorted(((game, game.place) for game in games if game.place), key=lambda pair: pair[1].turn)
    dialogues = map_reduce(ordered, lambda pair: pair[0].dialogue)
    if len(dialogues) < 2:
        raise UserError("history=shuffled needs two dialogues, and there is one. Choose a larger split=.")
    names = sorted(dialogues, key=lambda name: seed_of("shuffled", seed, name))
    alike = map_reduce(names, lambda name: frozenset(r.id for r in dialogues[name][0][0].referents)).values()
    # Each dialogue takes the one before it in a ring. The smaller ring comes later, and so has the last word.
    rings = [names, *(ring for ring in alike if len(ring) > 1)]
    others = {name: ring[at - 1] for ring in rings for at, name in enumerate(ring)}
    return {name: [place for _, place in dialogues[other]] for name, other in others.items()}
