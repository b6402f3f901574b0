"""How pretrained speakers and a user's pictures are decoded by default. docs/pretrained.md says why."""

from typing import Any

from pragdiv.config.job import Config

# Without a mask, ES and RSA pick any token that is rare for the distractors, and samples stray.
PLAUSIBILITY = {"es": 0.3, "es_control": 0.3, "es_sample": 0.3, "rsa": 0.3, "rsa_sample": 0.3, "rerank": 0.1}
ABOUT_PICTURES = {"max_length": 60, "guide": "siglip2"}
RERANKING_CAPTIONS = {"samples": 12, "guide_weight": 0.97, "guide_fit": 0.05}


def pretrained_defaults(decoder: str, sees_pictures: bool) -> dict[str, Any]:
    defaults: dict[str, Any] = {"plausibility": PLAUSIBILITY.get(decoder, 0)}
    if sees_pictures:
        defaults |= ABOUT_PICTURES | (RERANKING_CAPTIONS if decoder == "rerank" else {})
    return defaults


def with_pictures_decoder(config: Config) -> Config:
    """`images=` is for telling pictures apart, which the usual beam search does not try."""
    is_chosen = config.choices["decoder"] != "beam" or any(key.startswith("decoder") for key in config.given)
    if config.images is None or config.predictions or is_chosen:
        return config
    return config.with_decoder("rerank" if config.speaker else "rsa")
