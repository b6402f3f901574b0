from pragdiv.data.user_files.predictions import Predictions


def read_predictions(path, games, columns=None, corpus=None):
    """The text of each game, as a session reads it."""
    targets = (corpus.targets() if corpus else {}) | {game.id: game.target for game in games}
    return [utterance.text for utterance in Predictions(path, targets, columns).utterances(games)]


def default_split(path, corpus, partial=False):
    return Predictions(path, corpus.targets()).default_split(corpus, partial)
