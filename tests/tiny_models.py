"""Tiny random models in transformers' formats, and pictures to show them. Nothing here needs a network."""

import string

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from pragdiv.games import Referent

SENTENCES = [
    "A man's dog is on the grass, by a café.",
    "Two women (in red t-shirts) ride a small horse!\n\nThe left one waves",
    "Describe this image in one short sentence: naïve 猫",
]
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = TOWER | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
TEXT = TOWER | {"initializer_range": 0.2}
CONTEXT = 160
SQUARE = {"height": 32, "width": 32}
TEMPLATE = (
    "{% for part in messages[0]['content'] %}{{ part['text'] if part['type'] == 'text' else 'IMAGE' }}"
    "{% endfor %}<end_of_utterance>\nAssistant:"
)


def pictures(folder, sizes=((64, 48), (40, 90), (32, 32), (100, 30))):
    referents = []
    for number, size in enumerate(sizes):
        colours = np.random.default_rng(number).integers(0, 256, (3, 3, 3), dtype=np.uint8)
        Image.fromarray(colours).resize(size).save(folder / f"{number}.png")
        referents.append(Referent(number, str(folder / f"{number}.png"), number, size=size))
    return referents


def byte_tokenizer(*extra, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        SENTENCES, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(["<pad>", *extra, "<start>", "<end_of_utterance>"])
    special = {"pad_token": "<pad>", "bos_token": "<start>", "eos_token": "<end_of_utterance>"}
    return hf.TokenizersBackend(tokenizer_object=tokenizer, **special, **options)


def framing_tokenizer(**options):
    """As CLIP's: each text has a start and an end, and the end has the highest id."""
    tokenizer = byte_tokenizer(**options)
    frame = [(token, tokenizer.convert_tokens_to_ids(token)) for token in ("<start>", "<end_of_utterance>")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<start> $A <end_of_utterance>", special_tokens=frame
    )
    return tokenizer


def wordpiece_tokenizer():
    plain = [
        "dog",
        "man",
        "the",
        "left",
        "red",
        "photo",
        "of",
        "##ing",
        "##ed",
        *string.ascii_lowercase,
        *",-",
    ]
    tokens = ["[PAD]", *plain, *(f"##{letter}" for letter in string.ascii_lowercase)]
    # Grounding DINO knows BERT's ids of these by heart.
    fixed = {100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    tokens = [fixed.get(at, tokens[at] if at < len(tokens) else f"w{at}") for at in range(1030)]
    return hf.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)})


def text_config(tokenizer, **changes):
    ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    return TEXT | ids | {"vocab_size": len(tokenizer)} | changes


def chat_config(tokenizer, **changes):
    """With grouped queries, and with logits that no token has."""
    return text_config(tokenizer, num_key_value_heads=2, vocab_size=len(tokenizer) + 3, **changes)


def idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer = byte_tokenizer("<image>", "<fake_token_around_image>", "<global-img>", *tiles)
    images = hf.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    template = TEMPLATE.replace("IMAGE", "<image>")
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template)
    config = hf.Idefics3Config(
        vision_config=VISION,
        text_config=chat_config(tokenizer, model_type="llama"),
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return hf.Idefics3ForConditionalGeneration(config), processor


def llava(**text_changes):
    tokenizer = byte_tokenizer("<image>")
    images = hf.CLIPImageProcessor(size=SQUARE, crop_size=SQUARE)
    processor = hf.LlavaProcessor(
        images, tokenizer, patch_size=8, chat_template=TEMPLATE.replace("IMAGE", "<image>")
    )
    config = hf.LlavaConfig(
        vision_config=VISION,
        text_config=chat_config(tokenizer, **{"model_type": "llama"} | text_changes),
        image_token_id=processor.image_token_id,
    )
    return hf.LlavaForConditionalGeneration(config), processor


def qwen2_vl():
    tokenizer = byte_tokenizer("<|vision_start|>", "<|image_pad|>", "<|video_pad|>")
    images = hf.Qwen2VLImageProcessor(patch_size=8, size={"shortest_edge": 32**2, "longest_edge": 64**2})
    template = TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|>")
    processor = hf.Qwen2VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=template)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = hf.Qwen2VLConfig(
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 4, "patch_size": 8},
        text_config=chat_config(tokenizer, rope_parameters=rope),
        image_token_id=processor.image_token_id,
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
    )
    return hf.Qwen2VLForConditionalGeneration(config), processor


def blip():
    tokenizer = wordpiece_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "[DEC]"})
    text = text_config(tokenizer, eos_token_id=2, sep_token_id=tokenizer.sep_token_id)
    config = hf.BlipConfig(vision_config=VISION, text_config=text, initializer_range=0.2)
    return hf.BlipForConditionalGeneration(config), hf.BlipProcessor(
        hf.BlipImageProcessor(size=SQUARE), tokenizer
    )


def towers(tokenizer, positions=16):
    return {"vision_config": VISION, "text_config": text_config(tokenizer, max_position_embeddings=positions)}


def clip(positions=16):
    tokenizer = framing_tokenizer()
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return hf.CLIPModel(hf.CLIPConfig(**towers(tokenizer, positions))), hf.CLIPProcessor(images, tokenizer)


def siglip():
    tokenizer = framing_tokenizer(model_input_names=["input_ids"])
    model = hf.SiglipModel(hf.SiglipConfig(**towers(tokenizer)))
    model.logit_scale.data.fill_(3)
    return model, hf.SiglipProcessor(hf.SiglipImageProcessor(size=SQUARE), tokenizer)


def owl(family):
    tokenizer = framing_tokenizer(model_max_length=16)
    config = getattr(hf, f"{family}Config")(**towers(tokenizer), projection_dim=32)
    model = getattr(hf, f"{family}ForObjectDetection")(config)
    for head in (model.box_head, model.class_head):  # whose own initial weights push all boxes to the corners
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.1)
    images = getattr(hf, f"{family}ImageProcessor")(size=SQUARE)
    return model, getattr(hf, f"{family}Processor")(images, tokenizer)


def grounding_dino():
    tokenizer = wordpiece_tokenizer()
    backbone = hf.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=2, out_indices=[1, 2])
    config = hf.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=text_config(tokenizer, model_type="bert"),
        d_model=32,
        num_queries=8,
        num_feature_levels=2,
        max_text_len=16,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
    )
    images = hf.GroundingDinoImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    return hf.GroundingDinoForObjectDetection(config), hf.GroundingDinoProcessor(images, tokenizer)


def t5():
    """As Flan-T5's, its output layer is not its embedding, and its tokeniser cannot spell everything."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special, alphabet = ["<pad>", "</s>", "<unk>"], list(string.printable[:95])
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(SENTENCES[:2], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    named = dict(zip(("pad_token", "eos_token", "unk_token"), special, strict=True))
    tokenizer = hf.TokenizersBackend(tokenizer_object=tokenizer, model_max_length=CONTEXT, **named)
    sizes = {
        "d_model": 32,
        "d_ff": 48,
        "d_kv": 8,
        "num_layers": 2,
        "num_heads": 4,
        "vocab_size": len(tokenizer),
    }
    config = hf.T5Config(**sizes, tie_word_embeddings=False, decoder_start_token_id=0)
    network = hf.T5ForConditionalGeneration(config)
    network.lm_head.weight = torch.nn.Parameter(torch.randn_like(network.lm_head.weight) / 4)
    return network, tokenizer


def llama():
    template = "<start>{{ messages[0]['content'] | trim }}<end_of_utterance>{{ '\\n' }}<start>Bot{{ '\\n' }}"
    tokenizer = byte_tokenizer(chat_template=template)
    config = chat_config(tokenizer, max_position_embeddings=CONTEXT, tie_word_embeddings=True)
    return hf.LlamaForCausalLM(hf.LlamaConfig(**config)), tokenizer


def gpt2():
    """It has learnt positions, and no chat template."""
    tokenizer = byte_tokenizer()
    return hf.GPT2LMHeadModel(hf.GPT2Config(**text_config(tokenizer, n_positions=CONTEXT))), tokenizer


def saved(folder, build, *arguments, **options):
    """The model in its folder, with the network and processor to compare ours with."""
    torch.manual_seed(0)
    network, processor = build(*arguments, **options)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    # As loaded, since older transformers then resize with another library.
    return str(folder), network.eval().requires_grad_(False), type(processor).from_pretrained(folder)
