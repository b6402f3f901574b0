"""What the literal speaker and listener thought of each token of a finished utterance."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pragdiv.decoding.decoder import in_equal_batches
from pragdiv.decoding.hypotheses import Constraints, Hypotheses
from pragdiv.decoding.rules import Rule
from pragdiv.games import Game
from pragdiv.speakers.base import MAX_LENGTH, Speaker
from pragdiv.storage.cells import TraceStep


class _LiteralInContext(Rule):
    def score(self, log_probs: Tensor, evidence: Tensor) -> Tensor:
        return log_probs[:, 0].clone()  # so that bans leave the probabilities that a trace reports


@torch.inference_mode()
def trace(
    speaker: Speaker, games: Sequence[Game], tokens: Sequence[Sequence[int]], allow_unknown: bool = False
) -> list[list[TraceStep]]:
    rule = _LiteralInContext()
    speaker.prepare_games([game.about(referent) for game in games for referent in game.referents])
    constraints = Constraints(speaker.lexicon, MAX_LENGTH, allow_unknown, speaker.device)

    def follow(positions: list[int]) -> list[list[TraceStep]]:
        traces: dict[int, list[TraceStep]] = {position: [] for position in positions}
        hypotheses = Hypotheses.begin(speaker, [games[p] for p in positions], rule, constraints, 0)
        step = 0
        while rows := [row for row, position in enumerate(positions) if step < len(tokens[position])]:
            positions = [positions[row] for row in rows]
            said = [tokens[position][step] for position in positions]
            preferred = hypotheses.scores().argmax(dim=1).tolist()
            attention = getattr(hypotheses.prefixes, "attention", lambda: None)()
            for row, position, token in zip(rows, positions, said, strict=True):
                log_probs_said = hypotheses.log_probs[row, :, token]
                weights = None if attention is None else attention[row * len(log_probs_said)].float()
                traces[position].append(
                    TraceStep(
                        token=speaker.filled(games[position], speaker.token_text(token)),
                        probability=log_probs_said[0].exp().item(),
                        belief=(hypotheses.evidence[row] + log_probs_said).softmax(dim=0)[0].item(),
                        preferred=speaker.filled(games[position], speaker.token_text(preferred[row])),
                        sentinel=None if weights is None else weights[-1].item(),
                        attention=None if weights is None else _as_bytes(weights[:-1]),
                    )
                )
            hypotheses = hypotheses.extend(*torch.tensor([rows, said], device=speaker.device))
            step += 1
        return list(traces.values())

    sizes = [len(game.referents) for game in games]
    return in_equal_batches(sizes, follow, speaker.rows_per_batch, "Tracing")


def _as_bytes(weights: Tensor) -> list[int]:
    return (255 * weights / weights.max().clamp(min=1e-30)).round().int().tolist()
