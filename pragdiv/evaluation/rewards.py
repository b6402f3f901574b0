"""The rewards that a config names, with the listeners that pay them, and the same as a plain function."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from more_itertools import map_reduce

from pragdiv.config.building import build, builds_a, classes
from pragdiv.config.hydra_internals import Node
from pragdiv.config.supplied import supplied
from pragdiv.errors import UserError, check_number
from pragdiv.evaluation.listener_session import ListenerSession
from pragdiv.evaluation.texts import check_task
from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.listeners.reasoning import Bayes
from pragdiv.progress import say_once
from pragdiv.rewards.base import Reward, Rewards
from pragdiv.rewards.support import SupportReward
from pragdiv.storage.runs import model_file
from pragdiv.text import answer

log = logging.getLogger(__name__)

PAYING = "paying"  # the role of a listener that is trained a second time, so that the first can still judge
Completion = str | Sequence[Mapping[str, Any]]  # a text, or the messages of a chat


def reward_nodes(session: ListenerSession) -> dict[str, Node]:
    """Return the rewards that have a weight, with the name of each one's `listener` filled in."""
    data, nodes = session.data, {}
    for name, node in (session.config.rewards or {}).items():
        if not isinstance(node, Mapping) or "_target_" not in node:
            raise UserError(f"rewards.{name} names no class. Give it a _target_, as in conf/rewards.")
        check_number(f"rewards.{name}.weight", node.get("weight", 1), -1e6, 1e6)
        if node.get("weight") == 0:
            continue
        if data.corpus.task == "text" and builds_a(node, SupportReward):
            if "rewards" in session.config.given:
                raise UserError(
                    f"The reward {name} looks at pictures, and {data.name} holds text. Remove it."
                )
            say_once(log, f"The reward {name} is left out, since the word detector looks at pictures.")
            continue
        is_caption = data.has_photographs and data.corpus.task == "captioning"
        usual = "reconstructor" if data.corpus.task == "text" else "detector" if is_caption else "l0"
        nodes[name] = dict(node) | ({"listener": node["listener"] or usual} if "listener" in node else {})
    return nodes


def trained_kind(session: ListenerSession, reward: Node) -> str | None:
    """Return the kind of model that pays this reward, or None if it needs no training."""
    if "listener" not in reward:
        return None
    if builds_a(node := session.config.option("listener", str(reward["listener"])), Bayes):
        raise UserError(
            f"{reward['listener']} reasons about the speaker, so it cannot pay it. Choose l0 or vse."
        )
    return node.get("trained")


def paying_file(given: Path | str, kind: str, key: str) -> Path:
    """Return the file itself or, of a run's folder, the listener that was trained to pay, else its other."""
    return model_file(given, [f"{kind}-{PAYING}", kind] if _has_paying(Path(given), kind) else kind, key)


def build_rewards(
    session: ListenerSession, nodes: Mapping[str, Node], trained: Callable[[str], Path | Listener]
) -> dict[str, Reward]:
    """`trained` gives the listener of each kind, for the rewards that name no `checkpoint` of their own."""
    rewards = {}
    for name, node in nodes.items():
        settings, kind = dict(node), trained_kind(session, node)
        if "listener" in node:
            given, key = settings.pop("checkpoint", None), f"rewards.{name}.checkpoint"
            if given and not kind:
                raise UserError(
                    f"{key} is for a trained listener, and {node['listener']} is none. Remove it."
                )
            found = (paying_file(given, kind, key) if given else trained(kind)) if kind else None
            if not isinstance(found, Listener):
                found = session.named_listener(node["listener"], found)
            settings["listener"] = found
        # A user's class need not take a weight, so that is set afterwards.
        weight = {"weight": settings.pop("weight")} if "weight" in settings else {}
        if not (supplied(node) or builds_a(node, Reward)):
            raise UserError(f"{classes(node)[0].__name__} must extend pragdiv.rewards.base.Reward.")
        rewards[name] = build(settings, runtime=session.runtime_for(node))
        vars(rewards[name]).update(weight)
    return rewards


def reward_function(session: ListenerSession, games: Sequence[Game]) -> Callable[..., list[float]]:
    """Return the weighted sum of the session's rewards, as TRL's trainers call a reward function."""

    def trained(kind: str) -> Path:
        folder = session.checkpoint.parent if session.checkpoint else None
        if folder and session.run.get("dataset") == session.dataset and _has_paying(folder, kind):
            return folder / f"{kind}-{PAYING}.ckpt"
        if (path := session.trained_listener({"trained": kind}, "guide")) is None:
            raise UserError(f"A reward needs a trained {kind}. Run `{session.training_command(kind)}`.")
        return path

    rewards = Rewards(build_rewards(session, reward_nodes(session), trained))
    for listener in rewards.listeners:
        check_task({"listener": listener}, games)
        session.fetch_pictures(games)
    rewards.prepare(games)
    by_id = {str(game.id): game for game in games}  # a table's column holds ids of one type
    if len(by_id) < len(games):
        raise UserError("Two of these games have the same id. Give each Game its own id=.")

    def pragdiv_reward(
        prompts: Any = None, completions: Sequence[Completion] = (), id: Any = None, **_: Any
    ) -> list[float]:
        """Return a number for each completion. `id` lists the id of each one's game."""
        if id is None or len(id) != len(completions):
            raise UserError("The reward needs each completion's game. Give the data set a column named id.")
        if unknown := [each for each in id if str(each) not in by_id]:
            raise UserError(
                f"No game has the id {unknown[0]}. Give Lab.reward all the games of the data set."
            )
        texts = [answer(_text(completion)) for completion in completions]
        places = map_reduce(range(len(texts)), lambda at: str(id[at]))
        paid = [0.0] * len(texts)
        for alike in map_reduce(places, lambda game: len(places[game])).values():
            said = [[texts[at] for at in places[game]] for game in alike]
            totals = rewards.total(rewards.each([by_id[game] for game in alike], said))
            for at, total in zip((at for game in alike for at in places[game]), totals.flat, strict=True):
                paid[at] = float(total)
        return paid

    return pragdiv_reward


def _has_paying(folder: Path, kind: str) -> bool:
    return (folder.expanduser() / f"{kind}-{PAYING}.ckpt").is_file()


def _text(completion: Completion) -> str:
    """Return a text as it is, and of a chat the last message, which may be a list of parts."""
    content = completion if isinstance(completion, str) else completion[-1].get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text") or "" for part in content)
