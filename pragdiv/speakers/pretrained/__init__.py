"""Image-to-text models from transformers as speakers."""

from pragdiv.speakers.pretrained.speaker import PretrainedSpeaker

__all__ = ["PretrainedSpeaker"]
