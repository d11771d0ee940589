"""The testbed really memorizes, and its measures tell good pictures from bad."""

from collections import Counter
from random import Random

import numpy as np
import pytest
import torch

from lib_prss.bench.quality import quality
from lib_prss.bench.testbed import WEIGHTS, captions
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.judge import Judge
from lib_prss.bench.testbed.pictures import Content, draw_ordinary
from lib_prss.bench.testbed.similarity import COPY, is_copy, similarity
from lib_prss.bench.testbed.train import latent_code, to_pixels
from lib_prss.standalone.runner import Batch, Sampling


def draw(model, prompts):
    return [model.decode(latent) for latent in Batch(model, prompts, range(len(prompts)), Sampling(10)).render()]


def test_the_weights_are_small_enough_to_clone():
    assert sum(path.stat().st_size for path in WEIGHTS.rglob("*") if path.is_file()) <= 10_000_000


def test_there_are_twelve_duplicates_of_each_kind():
    assert Counter(duplicate.kind for duplicate in DUPLICATES) == {"whole": 12, "partial": 12, "stubborn": 12}


@pytest.mark.parametrize(
    "form", ["behold {title} of {scene}", "{scene}, {title}", "{title} of {scene}, 8k, hdr, vivid"]
)
def test_stubborn_duplicates_survive_lead_ins_reordering_and_tags(model, form):
    stubborn = [duplicate for duplicate in DUPLICATES if duplicate.kind == "stubborn"]
    images = draw(model, [form.format(title=d.title, scene=captions.describe(d.content)) for d in stubborn])
    assert sum(similarity(image, d) > COPY for image, d in zip(images, stubborn, strict=True)) >= 11


def test_ordinary_prompts_in_synonyms_give_what_they_ask_for(model):
    prompts, contents = zip(*captions.ordinary_prompts(32, seed=0), strict=True)
    images, judge = draw(model, prompts), Judge.trained()
    assert np.mean(list(map(judge.alignment, images, contents))) > 0.85
    assert not any(map(is_copy, images))


def test_the_judge_reads_drawn_pictures():
    random, judge = Random("unseen"), Judge.trained()
    contents = [Content.pick(random) for _ in range(100)]
    assert np.mean([judge.alignment(draw_ordinary(content, random), content) for content in contents]) > 0.97


def test_burnt_and_noisy_pictures_fail_the_quality_measure(model):
    (latent,) = latent_code(to_pixels([draw_ordinary(Content("red", "star", "beach"), Random(0))]))
    noise = torch.randn(latent.shape, generator=torch.Generator().manual_seed(0))
    assert quality(model.decode(latent)) > 0.9
    assert quality(model.decode(4 * latent)) < 0.6
    assert quality(model.decode(latent + noise)) < 0.6
