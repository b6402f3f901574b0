"""How often a listener finds the target."""

from pragdiv.metrics.base import Metric, Scores, Submission


class Informativity(Metric):
    needs_listener = True

    def score(self, submission: Submission) -> Scores:
        # A target without distractors cannot be missed, so it counts for the text metrics only.
        contested = [position for position, game in enumerate(submission.games) if game.distractors]
        if submission.listener is None or not contested:
            return Scores({"accuracy": None})
        verdicts = submission.listener.judge(
            [submission.games[position] for position in contested],
            [submission.texts[position] for position in contested],
        )
        verdict_at = dict(zip(contested, verdicts, strict=True))
        per_item = {
            key: [getattr(verdict_at.get(position), key, None) for position in range(len(submission.games))]
            for key in ("correct", "choice", "box")
        }
        accuracy = 100 * sum(verdict.correct for verdict in verdicts) / len(verdicts)
        return Scores(
            {"accuracy": accuracy}, dict(per_item), {"accuracy_items": len(verdicts)}, {"accuracy": "correct"}
        )
