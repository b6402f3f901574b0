"""A model behind an OpenAI-compatible server, as a speaker of whole texts."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Sequence

from more_itertools import chunked

from pragdiv.content import Colour
from pragdiv.errors import UserError
from pragdiv.games import Game, seed_of
from pragdiv.progress import say_once
from pragdiv.runtime import Runtime
from pragdiv.runtime.server import Reply, Server
from pragdiv.speakers.base import ScoredText, TextSpeaker
from pragdiv.speakers.history import with_history
from pragdiv.speakers.messages import Messages, Parts
from pragdiv.text import answer, words

log = logging.getLogger(__name__)

BRIEFLY = "Answer with that alone, in at most {max_length} words."
PROMPTS = {
    "picture": f"Write a short caption for this picture. {BRIEFLY}",
    "colour": f"Describe this colour. {BRIEFLY}",
    "text": f"Data: {{input}}\nTurn the data into fluent text. {BRIEFLY}",
    "crop": f"Write a short phrase that refers to the main object of this picture. {BRIEFLY}",
    "box": "Write a short phrase that refers to the object inside the red rectangle, without mentioning "
    f"the rectangle. {BRIEFLY}",
}
TOKENS_A_WORD, SPARE_TOKENS = 4, 16
# transformers' server ignores the temperature without this, and keeps only the 50 likeliest tokens.
ASKS_FOR_SAMPLING = json.dumps({"do_sample": True, "top_k": 0})
REFUSAL = re.compile(
    r"""(?: (?:I'm|I\ am)\ (?:\w+\ )?sorry | sorry, | I\ apologi[sz]e | as\ an\ (?:AI|artificial)
          | as\ a\ (?:\w+\ )?language\ model
          | (?:unfortunately,?\ )?
            (?: I\ (?:can\ ?not|can't|won't|will\ not|must\ decline|refuse)
              | I(?:'m|\ am)\ (?:unable|not\ able)
              | I\ (?:do\ not|don't)\ (?:see\ (?:an|any)\ (?:image|picture|photo)|have\ the\ ability) )
        )(?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
FEWEST_TO_DOUBT = 8  # equal answers, before they suggest a fault


class ServerSpeaker(TextSpeaker):
    """Each sample is one request with a seed of its own, since many servers ignore `n`."""

    is_served = True
    games_per_part = 16_000  # answers are stored one by one, and small parts would leave the server idle

    def __init__(
        self,
        server: Server,
        runtime: Runtime,
        prompt: str | None = None,
        reg_prompt: str | None = None,
        region: str = "box",
    ) -> None:
        self.server, self._cache = server, runtime.cache
        self._prompt, self._reg_prompt, self._region = prompt, reg_prompt, region
        self.name, self.digest = server.model, server.digest
        self.settings = server.settings | {"prompt": prompt, "reg_prompt": reg_prompt, "region": region}

    def sample(
        self, games: Sequence[Game], count: int, seed: int, temperature: float, max_length: int, p: float = 1
    ) -> list[list[ScoredText]]:
        """Sample from the nucleus of mass `p`, or take the likeliest tokens at temperature 0."""
        messages = Messages([game.target for game in games], self._region, self._cache)
        fields = {"temperature": float(temperature), "max_tokens": TOKENS_A_WORD * max_length + SPARE_TOKENS}
        sampling = {"top_p": float(p), "logprobs": True, "generation_config": ASKS_FOR_SAMPLING}
        requests = []
        for game in games:
            parts = self._parts(game, max_length)
            for number in range(count):
                drawn = sampling | {"seed": seed_of("sample", seed, game.id, number) % 2**31}
                requests.append(messages.request(parts, fields | drawn if temperature else fields, game.id))
        replies = self.server.ask(requests)
        samples = [_scored(group, max_length) for group in chunked(replies, count)]
        self._notice_faults(games, samples)
        return samples

    def log_likelihoods(self, games: Sequence[Game], texts: Sequence[str]) -> list[float]:
        raise UserError("A server cannot score a given text. Use a local speaker, or listener=chat.")

    def _parts(self, game: Game, max_length: int) -> Parts:
        target = game.target
        if target.box:
            prompt = self._reg_prompt or PROMPTS[self._region]
        else:
            kind = "colour" if isinstance(target.content, Colour) else "picture"
            prompt = self._prompt or PROMPTS[kind if target.text is None else "text"]
        prompt = prompt.replace("{max_length}", str(max_length))
        if target.text is None:
            return [target, with_history(prompt, game)]
        template = prompt if "{input}" in prompt else prompt + "\n{input}"
        return [with_history(template.replace("{input}", target.text.strip()), game)]

    def _notice_faults(self, games: Sequence[Game], samples: list[list[ScoredText]]) -> None:
        texts = [[sample.text for sample in group if sample.text] for group in samples]
        said, asked = sum(map(len, texts)), sum(map(len, samples))
        notice, targets = None, {game.target.content for game in games}
        if len(targets) >= FEWEST_TO_DOUBT and len({text for group in texts for text in group}) == 1:
            notice = "says the same about every target. Check that this model can see them."
        elif said >= 2 * max(len(games), FEWEST_TO_DOUBT) and all(len({*group}) < 2 for group in texts):
            notice = "gives the same text in all samples of a game. Check that its server can sample."
        elif len(games) < asked > said:
            notice = f"gave no text in {asked - said:,} of {asked:,} samples, which are no candidates."
        if notice:
            say_once(log, f"{self.name} {notice}", logging.WARNING)


def _scored(replies: Sequence[Reply], max_length: int) -> list[ScoredText]:
    """Return one game's samples. Without log-probabilities, a text is scored by its share of them."""
    cut = [_shortened(_said(reply.text), max_length) for reply in replies]
    counts = Counter(text for text, _ in cut)
    is_scored = all(reply.log_prob is not None for reply, (text, _) in zip(replies, cut, strict=True) if text)
    samples = []
    for reply, (text, is_cut) in zip(replies, cut, strict=True):
        score = (reply.log_prob or 0.0) if is_scored else math.log(counts[text] / len(replies))
        samples.append(ScoredText(text, score, bool(text) and (is_cut or reply.is_cut)))
    return samples


def _said(reply: str) -> str:
    """Return the text without a model's reasoning, markup and quotation marks, or nothing for a refusal."""
    text = re.sub(r'^"([^"]*)"$', r"\1", answer(reply)).strip()
    return text if words(text) and not REFUSAL.match(text) else ""


def _shortened(text: str, max_length: int) -> tuple[str, bool]:
    """Return the text's first `max_length` words, and whether it had more."""
    short = " ".join(text.split()[: TOKENS_A_WORD * max_length])
    while len(words(short)) > max_length:
        short = re.sub(r"\W*\w+\W*$|\W+$", "", short, count=1)
    return short, short != text
