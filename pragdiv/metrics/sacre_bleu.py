"""BLEU as sacrebleu gives it: from 0 to 100, in lower case, with punctuation."""

from itertools import zip_longest
from typing import Any

from sacrebleu.metrics import BLEU

from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.text import answer, characters_apart


class SacreBleu(Metric):
    """`sacrebleu_counts` holds a text's length, its reference's, and its matched and total n-grams."""

    def score(self, submission: Submission) -> Scores:
        def written(text: str) -> str:
            return characters_apart(answer(text)) if submission.by_character else answer(text)

        items = {
            position: (written(text), list(map(written, game.references)))
            for position, (game, text) in enumerate(zip(submission.games, submission.texts, strict=True))
            if game.references
        }
        if submission.human or not items:
            return Scores({"sacrebleu": None})
        # Without `force`, the library warns about texts whose full stops stand apart.
        bleu = BLEU(lowercase=True, force=True, tokenize="zh" if submission.by_character else "13a")
        counts: list[list[int] | None] = [None] * len(submission.games)
        for position, (text, references) in items.items():
            alone = bleu.corpus_score([text], [[reference] for reference in references])
            counts[position] = [alone.sys_len, alone.ref_len, *alone.counts, *alone.totals]
        texts, groups = zip(*items.values(), strict=True)
        streams: Any = list(zip_longest(*groups))  # None fills the gaps: "" would be the shortest reference
        score = bleu.corpus_score(texts, streams).score
        settings = submission.segmentation
        settings |= {"sacrebleu_signature": str(bleu.get_signature()), "sacrebleu_items": len(items)}
        return Scores({"sacrebleu": score}, {"sacrebleu_counts": counts}, settings)
