"""The testbed's untrained networks: Stable Diffusion 1's architecture, narrow and shallow."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoModel, AutoTokenizer, CLIPTextConfig, CLIPTextModel, CLIPTokenizer

# The WebUI's layers normalise in 32 groups. Below two channels a group, they lose a picture's mean colour.
WIDTH = 64
MEANINGS = "sentence-transformers/all-MiniLM-L6-v2"
COMMON_WORDS = 7000


def new_unet() -> UNet2DConditionModel:
    return UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(WIDTH,) * 3,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=WIDTH,
        attention_head_dim=4,
    )


def new_vae() -> AutoencoderKL:
    return AutoencoderKL(
        sample_size=128,
        block_out_channels=(WIDTH,) * 4,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=0,
        scaling_factor=1.0,
    )


def new_scheduler() -> EulerDiscreteScheduler:
    return EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        steps_offset=1,
    )


def common_words() -> list[str]:
    """English words, commonest first, from the sentence encoder's vocabulary."""
    ranks: dict[str, int] = AutoTokenizer.from_pretrained(MEANINGS).get_vocab()
    return [word for word in sorted(ranks, key=ranks.__getitem__) if re.fullmatch("[a-z]{2,}", word)][:COMMON_WORDS]


def write_tokenizer(folder: Path, texts: Iterable[str]) -> CLIPTokenizer:
    """A tokenizer in CLIP's format in which every word of `texts` is one token."""
    words = sorted({word for text in texts for word in re.findall("[a-z]+", text.lower())})
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = [*alphabet, *(f"{letter}</w>" for letter in alphabet)]
    learner = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    # As special tokens the letters get fixed ids, which makes the order of merges repeatable.
    trainer = trainers.BpeTrainer(end_of_word_suffix="</w>", special_tokens=letters, show_progress=False)
    learner.train_from_iterator(words, trainer)
    folder.mkdir(parents=True, exist_ok=True)
    learner.model.save(str(folder))
    ids = learner.get_vocab()
    tokens = [*sorted(ids, key=ids.__getitem__), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}, separators=(",", ":")))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 77, "tokenizer_class": "CLIPTokenizer"}\n')
    return CLIPTokenizer.from_pretrained(folder)


@torch.no_grad()
def _token_meanings(tokenizer: CLIPTokenizer) -> torch.Tensor:
    encoder, splitter = AutoModel.from_pretrained(MEANINGS), AutoTokenizer.from_pretrained(MEANINGS)
    tokens = [token.removesuffix("</w>") for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))]
    chunks = []
    for start in range(0, len(tokens), 512):
        inputs = splitter(tokens[start : start + 512], padding=True, return_tensors="pt")
        chunks.append((encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))
    meanings = torch.nn.functional.normalize(torch.cat(chunks))
    whitened = torch.linalg.svd(meanings - meanings.mean(0), full_matrices=False).U[:, :WIDTH]
    return torch.nn.functional.normalize(whitened) * WIDTH**0.5


def new_text_encoder(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    """Two layers over frozen token embeddings in which synonyms lie close."""
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = freeze(CLIPTextModel(config))
    encoder.get_input_embeddings().weight.copy_(0.3 * _token_meanings(tokenizer))
    # The WebUI's emphasis divides by the embedding's mean, so that mean is pinned away from 0.
    _final_norm(encoder).bias.fill_(0.1)
    return encoder


def _final_norm(encoder: CLIPTextModel) -> torch.nn.LayerNorm:
    return next(module for name, module in encoder.named_modules() if name.endswith("final_layer_norm"))


def freeze(encoder: CLIPTextModel) -> CLIPTextModel:
    """Fixes the parts of the text encoder that training must not move."""
    encoder.get_input_embeddings().requires_grad_(False)
    _final_norm(encoder).requires_grad_(False)
    return encoder
