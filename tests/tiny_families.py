"""More tiny random speakers, one for each unusual way in which a family sees a picture or keeps its state."""

import torch
import transformers as hf

from tests.tiny_models import (
    SQUARE,
    TEMPLATE,
    TOWER,
    VISION,
    byte_tokenizer,
    chat_config,
    llava,
    text_config,
    wordpiece_tokenizer,
)


def showing(placeholder):
    return TEMPLATE.replace("IMAGE", placeholder)


def bart_sizes(tokenizer):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return both | {"model_type": "bart", "d_model": 32, "vocab_size": len(tokenizer), "init_std": 0.2}


def qwen3(family, vision, **text):
    marks = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"
    tokenizer = byte_tokenizer(*marks)
    start, image, _, video = tokenizer.convert_tokens_to_ids(marks)
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 16**2, "longest_edge": 40**2})
    template = showing("".join(marks[:3]))
    processor = hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), chat_template=template)
    tower = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    rope = {
        "rope_type": "default",
        "rope_theta": 50.0,
        "mrope_section": [2, 1, 1],
        "partial_rotary_factor": 1,
    }
    config = getattr(hf, f"{family}Config")(
        vision_config=tower
        | {"patch_size": 4, "num_position_embeddings": 9, "initializer_range": 0.2}
        | vision,
        text_config=chat_config(tokenizer, head_dim=8, rope_parameters=rope, **text),
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
    )
    return getattr(hf, f"{family}ForConditionalGeneration")(config), processor


def deepstack():
    """Qwen3-VL adds further features of the picture to its decoder's first layers."""
    return qwen3("Qwen3VL", {"deepstack_visual_indexes": [0, 1]})


def linear_attention():
    """Some layers of Qwen3.5 keep a running state in place of keys and values."""
    heads = {f"linear_{part}_head_dim": 4 for part in ("key", "value")}
    heads |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
    return qwen3("Qwen3_5", {}, layer_types=["full_attention", "linear_attention"], **heads)


def sliding_window():
    return llava(model_type="mistral", sliding_window=40)


def two_way_prompt():
    """PaliGemma has no chat template, and each token of its prompt sees all the others."""
    images = hf.SiglipImageProcessor(size=SQUARE)
    images.image_seq_length = 16
    processor = hf.PaliGemmaProcessor(images, byte_tokenizer("<image>"))
    config = hf.PaliGemmaConfig(
        vision_config=VISION | {"model_type": "siglip_vision_model"},
        text_config=chat_config(processor.tokenizer, model_type="gemma", head_dim=8),
        image_token_index=processor.image_token_id,
        hidden_size=32,
        projection_dim=32,
    )
    return hf.PaliGemmaForConditionalGeneration(config), processor


def queries(**text):
    """BLIP-2 hands `generate` to its language model, which is given embeddings and no tokens."""
    tokenizer = byte_tokenizer("<image>")
    config = hf.Blip2Config(
        vision_config=VISION,
        qformer_config=TOWER | {"encoder_hidden_size": 32, "initializer_range": 0.2},
        text_config=text
        or text_config(tokenizer, model_type="opt", ffn_dim=24, word_embed_proj_dim=32, init_std=0.2),
        num_query_tokens=3,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.2,
    )
    network = hf.Blip2ForConditionalGeneration(config)
    torch.nn.init.normal_(network.query_tokens)
    return network, hf.Blip2Processor(hf.BlipImageProcessor(size=SQUARE), tokenizer, num_query_tokens=3)


def queries_into_t5():
    sizes = {"d_model": 32, "d_ff": 24, "d_kv": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 400}
    return queries(model_type="t5", decoder_start_token_id=0, bos_token_id=0, **sizes)


def unmarked_picture():
    """GIT puts the picture before the prompt, with no placeholder in it."""
    tokenizer = wordpiece_tokenizer()
    config = hf.GitConfig(vision_config=VISION, vocab_size=len(tokenizer), initializer_range=0.2, **TOWER)
    images = hf.CLIPImageProcessor(size=SQUARE, crop_size=SQUARE)
    return hf.GitForCausalLM(config), hf.GitProcessor(images, tokenizer)


def encoder_decoder():
    """Florence-2 reads picture and prompt in an encoder."""
    tokenizer = byte_tokenizer("<image>", extra_special_tokens={"image_token": "<image>"})
    images = hf.CLIPImageProcessor(size=SQUARE, crop_size=SQUARE)
    images.image_seq_length = 2
    stages = {"depths": 1, "embed_dim": 4, "num_heads": 1, "num_groups": 1}
    config = hf.Florence2Config(
        vision_config={name: [size] * 4 for name, size in stages.items()} | {"projection_dim": 32},
        text_config=bart_sizes(tokenizer),
        image_token_id=tokenizer.image_token_id,
    )
    return hf.Florence2ForConditionalGeneration(config), hf.Florence2Processor(images, tokenizer)


def cross_attention():
    """Some layers of Llama 3.2 Vision attend to the picture, under a mask that grows with the text."""
    tokenizer = byte_tokenizer("<|image|>", "<|python_tag|>")
    images = hf.MllamaImageProcessor(size=SQUARE, max_image_tiles=2)
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "attention_heads": 2,
        "image_size": 32,
        "patch_size": 16,
    }
    vision |= {"num_hidden_layers": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    vision |= {
        "vision_output_dim": 32,
        "max_num_tiles": 2,
        "supported_aspect_ratios": [[1, 1], [1, 2], [2, 1]],
    }
    config = hf.MllamaConfig(
        vision_config=vision,
        text_config=chat_config(
            tokenizer, cross_attention_layers=[1], rope_parameters={"rope_type": "default"}
        ),
        image_token_index=tokenizer.convert_tokens_to_ids("<|image|>"),
    )
    network = hf.MllamaForConditionalGeneration(config)
    for name, weight in network.named_parameters():
        if name.endswith("gate"):  # which begin closed
            torch.nn.init.ones_(weight)
    return network, hf.MllamaProcessor(images, tokenizer, chat_template=showing("<|image|>"))


def state_space():
    """Mamba has no attention at all."""
    tokenizer = byte_tokenizer()
    config = hf.MambaConfig(**text_config(tokenizer, state_size=4))
    return hf.MambaForCausalLM(config), tokenizer
