"""A zero-shot detector as a listener: it answers each expression with its best box in the whole image."""

from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import map_reduce

from pragdiv.errors import UserError
from pragdiv.games import Box, Game, Referent, Task
from pragdiv.listeners.base import Listener, Verdict, box_verdict
from pragdiv.pictures import PICTURES_VERSION
from pragdiv.runtime import Runtime
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.storage.files import fingerprint
from pragdiv.text import readable, words
from pragdiv.vision.images import content_keys, referent_image, whole_image

OWLS = ("owlvit", "owlv2")  # see the image without the text, so its features serve every text
DINOS = ("grounding-dino", "mm-grounding-dino")  # fuse the two from the start
QUESTIONS = 32  # in a batch
Question = tuple[Referent, str]  # a whole image, and an expression


class Grounding(Listener):
    task: Task = "reg"
    takes_memory = False

    def __init__(self, name: str, model: str, runtime: Runtime) -> None:
        self._model = Pretrained(model, runtime, "AutoModelForZeroShotObjectDetection")
        if self._model.kind not in OWLS + DINOS:
            raise UserError(
                f"listener.model={model} is a {self._model.kind} model. "
                "Choose an OWL-ViT, OWLv2 or Grounding DINO detector, such as google/owlvit-base-patch32."
            )
        self.name, self.digest = name, self._model.digest
        self._runtime = runtime
        key = [PICTURES_VERSION, self._model.key]
        self._features = runtime.store("grounding-features", key, survives_edits=True)
        self._boxes = runtime.store("grounding-boxes", key)

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        if any(game.task != self.task for game in games):
            raise UserError(f"listener={self.name} finds boxes, and cannot judge captions. Choose siglip.")
        questions = [(whole_image(g.target), readable(text)) for g, text in zip(games, texts, strict=True)]
        boxes = self._answers([question for question in questions if words(question[1])])
        return [box_verdict(game, q[1], boxes.get(q)) for game, q in zip(games, questions, strict=True)]

    def _answers(self, questions: list[Question]) -> dict[Question, Box]:
        questions = sorted(questions, key=lambda question: question[0].image)
        image_keys = self._image_keys([image for image, _ in questions])
        keys = [fingerprint(key, text)[:32] for key, (_, text) in zip(image_keys, questions, strict=True)]
        description = f"Asking {self.name}"
        if self._model.kind in OWLS:

            def encode_pictures(asked: list[Question]) -> None:
                images = [image for image, _ in asked]
                self._features.fill(self._image_keys(images), images, self._encode_images, 1, description)

            size = self._runtime.batch_size or QUESTIONS
            self._boxes.fill(keys, questions, self._ask_owl, size, description, before=encode_pictures)
        else:
            self._boxes.fill(keys, questions, self._ask_dino, 1, description)
        return dict(zip(questions, map(tuple, self._boxes.read(keys).tolist()), strict=True))

    def _image_keys(self, images: Sequence[Referent]) -> list[str]:
        keys = content_keys(images, self._runtime.cache)
        return [fingerprint(key, image.size)[:32] for key, image in zip(keys, images, strict=True)]

    @torch.inference_mode()
    def _encode_images(self, images: list[Referent]) -> np.ndarray:
        inputs = self._model.processor(
            images=[referent_image(image) for image in images], return_tensors="pt"
        )
        return self._model.to_bytes(self._model.network.image_embedder(**self._model.placed(inputs))[0])

    @torch.inference_mode()
    def _ask_owl(self, questions: list[Question]) -> np.ndarray:
        network = self._model.network
        encoder = getattr(network, self._model.kind)
        queries = encoder.get_text_features(**self._tokens([text for _, text in questions])).pooler_output
        boxes = np.empty((len(questions), 4))
        for image, asked in map_reduce(range(len(questions)), lambda at: questions[at][0]).items():
            grid = self._model.from_bytes(self._features.read(self._image_keys([image])))
            patches = grid.flatten(1, 2)
            best = network.class_predictor(patches, queries[None, asked])[0][0].argmax(dim=0)
            # The box head runs on the chosen patches alone. Its sum is in float32, as pixels need.
            found = (network.box_head(patches[0, best]).float() + network.box_bias[best].float()).sigmoid()
            boxes[asked] = self._annotated(found, image)
        return boxes

    @torch.inference_mode()
    def _ask_dino(self, questions: list[Question]) -> np.ndarray:
        ((image, text),) = questions
        pixels = self._model.processor(images=referent_image(image), return_tensors="pt")
        # It was trained on lower-case phrases that each end in a full stop.
        tokens = self._tokens([" ".join(text.lower().replace(".", " ").split()) + "."])
        with self._runtime.autocast():
            output = self._model.network(**self._model.placed(pixels), **tokens)
        return self._annotated(output.pred_boxes[0, output.logits[0].amax(dim=1).argmax()][None], image)

    def _tokens(self, texts: list[str]) -> dict[str, torch.Tensor]:
        config = self._model.network.config
        longest = getattr(config, "max_text_len", config.text_config.max_position_embeddings)
        tokenizer = self._model.processor.tokenizer
        return self._model.placed(
            tokenizer(texts, padding="longest", truncation=True, max_length=longest, return_tensors="pt")
        )

    def _annotated(self, found: torch.Tensor, image: Referent) -> np.ndarray:
        """Turn centres and sizes between 0 and 1 into boxes in the annotation's pixels."""
        if not found.isfinite().all():
            raise FloatingPointError(f"The listener gave a box that is not finite for {image.image}")
        width, height = image.size or referent_image(image).size
        if self._model.kind == "owlv2":  # It pads the image to a square, at the right or bottom.
            width = height = max(width, height)
        centres, sizes = found.cpu().double().chunk(2, dim=1)
        return torch.cat([centres - sizes / 2, sizes], dim=1).numpy() * [width, height, width, height]
