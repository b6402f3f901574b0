"""What a run will ask of servers, worked out before the first request."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pragdiv.config.building import build, builds_a, takes, users_classes
from pragdiv.config.job import PICTURES, SERVER
from pragdiv.decoding.decoder import FOR_SERVERS, Decoder
from pragdiv.decoding.rerank import Reranker
from pragdiv.errors import UserError
from pragdiv.evaluation.histories import is_self_play
from pragdiv.evaluation.outputs import with_outputs
from pragdiv.evaluation.session import Session
from pragdiv.listeners.chat import ServedChat
from pragdiv.progress import say_once

log = logging.getLogger(__name__)


def served_sampling(session: Session) -> dict[str, Any] | None:
    """Return how the decoder samples from the server, or refuse a decoder that cannot.

    The result is None for another speaker, and for a decoder of the user's.
    """
    node = session.config.decoder
    if session.config.speaker != SERVER or not session.decodes or users_classes(node):
        return None
    proposer = node.get("proposer", node)
    if not builds_a(proposer, Decoder) or takes(proposer, "guide"):
        raise UserError(FOR_SERVERS)
    decoder = build(proposer) if "proposer" in node else with_outputs(build(node), session.config)
    return decoder.sampling(session.speaker)


def announce_requests(sessions: Sequence[Session]) -> None:
    """Say how many requests these cells make at most. Cells that sample alike share their requests."""
    totals: Counter[str] = Counter()
    work = {(url, key): count for session in sessions for url, key, count in _requests(session)}
    for (url, _), count in work.items():
        totals[url] += count
    for url, total in totals.items():
        log.info("This run makes at most %s requests to %s, apart from retries.", f"{total:,}", url)
    is_used = totals or any(session.config.speaker == SERVER for session in sessions)
    if not is_used and any(name.startswith("server.") for name in sessions[0].config.given):
        raise UserError(
            "Nothing uses the server. Add speaker=server, or listener=chat without a local listener.model."
        )


def _requests(session: Session) -> Iterator[tuple[str, object, int]]:
    """Yield each server's address, a key that is equal for work that is done once, and its requests."""
    games, has_literal = session.games, session.decodes and session.dataset == PICTURES
    if sampling := served_sampling(session):
        speaker: Any = session.speaker
        # In a dialogue, the prompts depend on the cell's history.
        cell = id(session) if any(game.dialogue is not None for game in games) else None
        asked = str(speaker.settings), tuple((game.id, game.target) for game in games), cell
        yield speaker.server.url, (asked, str(sampling)), len(games) * sampling["count"]
        if has_literal and sampling["temperature"]:
            yield speaker.server.url, (asked, "literal"), len(games)
    orders = sum(len(game.referents) for game in games if game.distractors)
    texts = [(listener, 1 + has_literal) for listener in session.listeners.values()]
    if session.guide and builds_a(session.config.decoder, Reranker):
        texts.append((session.guide, session.config.parameters.get("samples", 1)))
    elif isinstance(session.guide, ServedChat):
        say_once(log, "The guide makes requests beyond those below. Their number depends on the texts.")
        yield session.guide.server.url, "guide", 0
    if session.decodes and is_self_play(games):
        texts.append((session.partner, 1))
    for number, (listener, count) in enumerate(texts):
        if server := isinstance(listener, ServedChat) and listener.server:
            yield server.url, (id(session), number), orders * count
