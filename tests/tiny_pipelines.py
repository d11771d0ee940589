"""Pipelines with SD 2's and SDXL's shapes and random weights. They know no picture."""

import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    EulerDiscreteScheduler,
    StableDiffusionPipeline,
    StableDiffusionXLImg2ImgPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from lib_prss.bench.testbed import WEIGHTS

WIDTH = 16
SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def _unet(**config):
    return UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(WIDTH, WIDTH),
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=2,
        use_linear_projection=True,
        **config,
    ).eval()


def _shared_parts():
    torch.manual_seed(0)
    tokenizer = CLIPTokenizer.from_pretrained(WEIGHTS / "tokenizer")
    text = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        projection_dim=WIDTH,
        num_hidden_layers=3,
        num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    return tokenizer, text, AutoencoderKL(block_out_channels=(8,) * 4, norm_num_groups=4, **blocks).eval()


def sd2():
    tokenizer, text, vae = _shared_parts()
    scheduler = DDIMScheduler(**SCHEDULE, prediction_type="v_prediction", clip_sample=False)
    unet = _unet(cross_attention_dim=WIDTH)
    return StableDiffusionPipeline(vae, CLIPTextModel(text).eval(), tokenizer, unet, scheduler, None, None, None, False)


def sdxl(is_refiner=False):
    tokenizer, text, vae = _shared_parts()
    unet = _unet(
        cross_attention_dim=WIDTH if is_refiner else 2 * WIDTH,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=WIDTH + 4 * (5 if is_refiner else 6),
    )
    second, scheduler = CLIPTextModelWithProjection(text).eval(), EulerDiscreteScheduler(**SCHEDULE)
    if is_refiner:
        return StableDiffusionXLImg2ImgPipeline(
            vae, None, second, None, tokenizer, unet, scheduler, requires_aesthetics_score=True
        )
    return StableDiffusionXLPipeline(vae, CLIPTextModel(text).eval(), second, tokenizer, tokenizer, unet, scheduler)
