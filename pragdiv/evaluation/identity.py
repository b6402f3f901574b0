"""What a cell is: everything that can change its result. Its key, label and recorded settings follow."""

from collections.abc import Sequence
from typing import NamedTuple

from pragdiv.data.distractors import resolve_context
from pragdiv.data.locations import files_under
from pragdiv.evaluation.texts import Generator
from pragdiv.hydra_internals import Node
from pragdiv.reporting.names import cell_label
from pragdiv.session import Session
from pragdiv.storage.files import code_version, fingerprint, source_digest
from pragdiv.storage.results import Identity, Record, flattened, games_digest
from pragdiv.vision.images import pixel_keys

COMPUTE_NO_RESULT = ("reporting", "training", "commands", "web", "conf")
OF_A_LISTENER = ("listener", "listener_model", "listener_sha256")


class Description(NamedTuple):
    identity: Identity
    record: Record  # all that metrics.json holds beside the scores
    parameters: list[str]  # the keys of `record` that are the decoder's own


def describe(session: Session, generator: Generator | None, words: Sequence[str] | None) -> Description:
    """`words` are the vocabulary that coverage is measured against, if that is a speaker's."""
    config = session.config
    games, speaker = _games(session), _speaker(session) if generator else {}
    parameters = {"predictions": str(config.path("predictions"))} if config.predictions else config.parameters
    if config.predictions:
        parameters |= flattened(session.columns["predictions"], "columns.")
    if session.guide:
        parameters = parameters | {"guide_sha256": session.guide.digest}
    decoder = _decoder(session)
    if words and not generator:
        decoder["vocabulary_sha256"] = fingerprint(words)
    judges = [_listener(session, name) for name in session.listeners]
    others = {name: own for name, own in list(zip(session.listeners, judges, strict=True))[1:] if own}
    runtime = session.runtime if generator or session.scores_on_device else None
    computation: Record = {"precision": config.precision, "device": runtime.device.type if runtime else "cpu"}
    computation |= {
        "tf32": bool(runtime and runtime.rounds_to_tf32),
        "count_restval": session.data.count_restval,
    }
    identity = Identity(
        games=games | _contents(session, bool(generator) or session.needs_pixels),
        speaker=speaker,
        decoder=decoder,
        search=generator.search if generator else {},
        listener=judges[0] if judges else {},
        metrics={name: _metric(session, name) for name in session.metrics},
        computation=computation | {"code_sha256": source_digest(COMPUTE_NO_RESULT)},
        seed=config.seed,
        other_listeners=others,
    )
    label = cell_label(decoder["decoder"], parameters, [] if config.predictions else config.changed)
    record = {"cell": identity.key, "label": label} | games | {"decoder": decoder["decoder"]} | parameters
    record |= {"seed": config.seed, "limit": config.limit, "keep_single": config.keep_single}
    record |= computation | speaker | {key: identity.listener.get(key) for key in OF_A_LISTENER}
    if len(judges) > 1:
        record["listeners"] = "+".join(session.listeners)
        record |= {f"{key}_{name}": own[key] for name, own in others.items() for key in OF_A_LISTENER[1:]}
    record["code_version"] = code_version()
    if config.predictions:
        record["predictions_sha256"] = decoder["predictions_sha256"]
    if generator and not session.speaker_node:
        record["checkpoint"] = str(session.checkpoint)
    return Description(identity, record, list(parameters))


def _games(session: Session) -> Record:
    config, corpus = session.config, session.data.corpus
    count, source = resolve_context(corpus, session.split, config.distractors, config.distractor_source)
    return {
        "dataset": session.dataset,
        "task": corpus.task,
        "split": "+".join(corpus.split_names(session.split)),
        "distractors": count,
        "distractor_source": source,
        **({"distractor_encoder": session.distractor_encoder} if session.distractor_encoder else {}),
        **({"distractor_pool": config.distractor_pool} if config.distractor_pool else {}),
        "items": len(session.games),
        "data_sha256": corpus.digest,
    }


def _contents(session: Session, pictured: bool) -> Record:
    games, data = session.games, session.data
    lines = ({"id": game.id, "distractors": [other.id for other in game.distractors]} for game in games)
    contents = {"games_sha256": games_digest(lines), "min_count": data.min_count}
    contents["references_sha256"] = fingerprint([game.references for game in games])
    if pictured:
        data.fetch_images(referents := list(dict.fromkeys(r for game in games for r in game.referents)))
        contents["images_sha256"] = fingerprint(pixel_keys(referents, session.cache))
    return contents


def _speaker(session: Session) -> Record:
    speaker = session.speaker
    settings = {"speaker": speaker.name} | speaker.settings
    code = _users_code(session, session.speaker_node, "speaker_")
    config = {"config": session.speaker_node} if code else {}  # a user's class need not list its settings
    shared = fingerprint(settings | {"training_seed": None} | config)
    recipe = {} if session.speaker_node else {"training_sha256": session.run.get("recipe_sha256")}
    return settings | {"checkpoint_sha256": speaker.digest, "speaker_settings_sha256": shared} | recipe | code


def _decoder(session: Session) -> Record:
    config = session.config
    if config.predictions:
        path, named = config.path("predictions"), flattened(session.columns["predictions"], "columns.")
        digests = session.cache.digests(map(str, files_under(path) if path.is_dir() else [path]))
        digest = digests.get(str(path)) or fingerprint(digests)
        return named | {"decoder": "predictions", "predictions": str(path), "predictions_sha256": digest}
    written, decoder = flattened(config.written["decoder"]), {"decoder": config.choices["decoder"]}
    decoder |= {key: own for key, own in flattened(config.decoder).items() if written.get(key) != "${seed}"}
    if session.guide:
        decoder |= {"guide_sha256": session.guide.digest} | _users_code(session, session.guide_node, "guide_")
    return decoder | _users_code(session, config.decoder, "decoder_")


def _listener(session: Session, name: str) -> Record:
    if (listener := session.listeners[name]) is None:
        return {}
    node = session.listener_nodes[name]
    named = dict(zip(OF_A_LISTENER, (listener.name, node.get("model"), listener.digest), strict=True))
    return named | _settings(session, node, "listener_")


def _metric(session: Session, name: str) -> Record:
    metric = session.metrics[name]
    truth = {"truth_sha256": session.truth.digest} if metric.needs_truth and session.truth else {}
    return _settings(session, session.metric_nodes[name]) | metric.resources() | truth


def _settings(session: Session, node: Node, prefix: str = "") -> Record:
    """A file counts by its content, which the digest holds, and not by its place."""
    left_out = ("name", "model", "trained", "answers", "_target_") if prefix else ("download",)
    own = {key: value for key, value in node.items() if key not in left_out}
    return flattened(own, prefix) | _users_code(session, node, prefix)


def _users_code(session: Session, node: Node | None, prefix: str) -> Record:
    code = session.users_code(node) if node else None
    return {f"{prefix}code_sha256": code} if code else {}
