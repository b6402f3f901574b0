"""What a cell is: everything that can change its result. Its key, label and recorded settings follow."""

from typing import NamedTuple

from pragdiv.config.hydra_internals import Node
from pragdiv.data.distractors import resolve_context
from pragdiv.data.locations import files_under
from pragdiv.evaluation.outputs import outputs_of
from pragdiv.evaluation.session import Session
from pragdiv.evaluation.texts import Generator
from pragdiv.evaluation.training_text import vocabulary
from pragdiv.reporting.names import cell_label
from pragdiv.storage.cells import Identity, Record, flattened, games_digest
from pragdiv.storage.files import fingerprint
from pragdiv.storage.source import SOURCE_DIGEST, code_version
from pragdiv.vision.images import content_keys

OF_A_LISTENER = ("listener", "listener_model", "listener_sha256")


class Description(NamedTuple):
    identity: Identity
    record: Record  # all that metrics.json holds beside the scores
    parameters: list[str]  # the keys of `record` that are the decoder's own


def describe(session: Session, generator: Generator | None) -> Description:
    config = session.config
    games, speaker = _games(session), _speaker(session) if generator else {}
    parameters = {"predictions": str(config.path("predictions"))} if config.predictions else config.parameters
    if config.predictions:
        parameters |= session.predictions_settings
    if session.guide:
        parameters = parameters | {"guide_sha256": session.guide.digest}
    decoder = _decoder(session)
    several = {"outputs": count} if (count := outputs_of(config)) else {}
    parameters, decoder = parameters | several, decoder | several
    partner = {}
    if session.plays_itself:
        partner = {"partner": session.partner.name, "partner_sha256": session.partner.digest}
    decoder |= partner
    search = generator.search if generator else {}
    if partner:  # a row is tested against the beam search that had its partner
        search = search | {"partner_sha256": partner["partner_sha256"]}
    if not generator and (words := vocabulary(session)):
        decoder["vocabulary_sha256"] = fingerprint(words)
    judges = [_listener(session, name) for name in session.listeners]
    others = {name: judge for name, judge in list(zip(session.listeners, judges, strict=True))[1:] if judge}
    runtime = session.runtime if generator or session.scores_on_device else None
    computation: Record = {"precision": config.precision, "device": runtime.device.type if runtime else "cpu"}
    computation["tf32"] = bool(runtime and runtime.rounds_to_tf32)
    computation["count_restval"] = session.data.count_restval
    if partner and config.memory_weight is not None and not any(judges):  # a judge would record it
        computation["partner_memory_weight"] = config.memory_weight
    identity = Identity(
        games=games | _contents(session, bool(generator) or session.needs_pixels),
        speaker=speaker,
        decoder=decoder,
        search=search,
        listener=judges[0] if judges else {},
        metrics={name: _metric(session, name) for name in session.metrics},
        computation=computation | {"code_sha256": SOURCE_DIGEST},
        seed=config.seed,
        other_listeners=others,
    )
    label = cell_label(
        decoder["decoder"], parameters, [] if config.predictions else [*config.changed, *several]
    )
    label += f" history={session.history}" * (games.get("history", "given") != "given")
    label += f" partner={config.partner}" * bool(partner and config.partner)
    record = {"cell": identity.key, "label": label} | games | {"decoder": decoder["decoder"]} | parameters
    record |= {"seed": config.seed, "limit": config.limit, "keep_single": config.keep_single}
    record |= partner | computation | speaker | {key: identity.listener.get(key) for key in OF_A_LISTENER}
    if len(judges) > 1:
        record["listeners"] = "+".join(session.listeners)
        record |= {f"{key}_{name}": judge[key] for name, judge in others.items() for key in OF_A_LISTENER[1:]}
    record["code_version"] = code_version()
    if config.predictions:
        record["predictions_sha256"] = decoder["predictions_sha256"]
    if generator and not session.speaker_node:
        record["checkpoint"] = str(session.checkpoint)
    return Description(identity, record, list(parameters))


def _games(session: Session) -> Record:
    config, corpus = session.config, session.data.corpus
    if given := session.memory.games:
        counts: set[int | str] = {len(game.distractors) for game in given}
        count, source = counts.pop() if len(counts) == 1 else "all", "given"
    else:
        count, source = resolve_context(corpus, session.split, session.distractors, config.distractor_source)
    has_history = session.history == "none" or any(game.place for game in session.games)
    return {
        "dataset": session.dataset,
        "task": corpus.task,
        "split": "+".join(corpus.split_names(session.split)),
        "distractors": count,
        "distractor_source": source,
        **({"distractor_encoder": session.distractor_encoder} if session.distractor_encoder else {}),
        **({"distractor_pool": config.distractor_pool} if config.distractor_pool else {}),
        **({"history": session.history or "given"} if has_history else {}),
        "items": len(session.games),
        "data_sha256": corpus.digest,
    }


def _contents(session: Session, pictured: bool) -> Record:
    games = session.games
    lines = ({"id": game.id, "distractors": [other.id for other in game.distractors]} for game in games)
    contents = {"games_sha256": games_digest(lines), "min_count": session.data.min_count}
    contents["references_sha256"] = fingerprint([game.references for game in games])
    if pictured:
        session.fetch_pictures(games)
        referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
        contents["images_sha256"] = fingerprint(content_keys(referents, session.cache))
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
        path, named = config.path("predictions"), session.predictions_settings
        digests = session.cache.digests(map(str, files_under(path) if path.is_dir() else [path]))
        digest = digests.get(str(path)) or fingerprint(digests)
        return named | {"decoder": "predictions", "predictions": str(path), "predictions_sha256": digest}
    written, decoder = flattened(config.written["decoder"]), {"decoder": config.decoder_name}
    resolved = flattened(config.decoder)
    decoder |= {key: value for key, value in resolved.items() if written.get(key) != "${seed}"}
    if session.guide:
        decoder |= {"guide_sha256": session.guide.digest} | _users_code(session, session.guide_node, "guide_")
    return decoder | _users_code(session, config.decoder, "decoder_")


def _listener(session: Session, name: str) -> Record:
    if (listener := session.listeners[name]) is None:
        return {}
    node = session.judge_node(name)
    model = node.get("model") or listener.model_name
    named = dict(zip(OF_A_LISTENER, (listener.name, model, listener.digest), strict=True))
    if session.config.memory_weight is not None:  # a fitted one follows from the listener and the data
        named["memory_weight"] = session.config.memory_weight
    return named | _settings(session, node, "listener_")


def _metric(session: Session, name: str) -> Record:
    metric = session.metrics[name]
    truth = {"truth_sha256": session.truth.digest} if metric.needs_truth and session.truth else {}
    return _settings(session, session.metric_nodes[name]) | metric.resources() | truth


def _settings(session: Session, node: Node, prefix: str = "") -> Record:
    """Return a node's flat settings, without the places of files, whose content the digest holds."""
    left_out = ("name", "model", "trained", "answers", "_target_") if prefix else ("download",)
    settings = {key: value for key, value in node.items() if key not in left_out}
    return flattened(settings, prefix) | _users_code(session, node, prefix)


def _users_code(session: Session, node: Node | None, prefix: str) -> Record:
    code = session.users_code(node)
    return {f"{prefix}code_sha256": code} if code else {}
