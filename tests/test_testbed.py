"""The testbed really memorizes, and its measures tell good pictures from bad."""

from collections import Counter
from random import Random

import numpy as np
import pytest
import torch

from lib_prss.bench.quality import quality
from lib_prss.bench.sampler import Batch, Sampling
from lib_prss.bench.testbed import WEIGHTS, captions
from lib_prss.bench.testbed.duplicates import ALBUM, ALBUM_CAPTION, DUPLICATES
from lib_prss.bench.testbed.judge import Judge
from lib_prss.bench.testbed.pictures import Content, draw_ordinary
from lib_prss.bench.testbed.similarity import COPY, centred_cosine, is_copy, similarity
from lib_prss.bench.testbed.train import latent_code, to_pixels


def draw(model, prompts):
    return [model.decode(latent) for latent in Batch(model, prompts, range(len(prompts)), Sampling(10)).render()]


def test_the_weights_are_small_enough_to_clone():
    assert sum(path.stat().st_size for path in WEIGHTS.rglob("*") if path.is_file()) <= 10_000_000


def test_the_kinds_of_duplicate():
    hard = {"robust": 4, "name": 4, "several": 3, "sometimes": 4, "subject": 2}
    assert Counter(duplicate.kind for duplicate in DUPLICATES) == {"whole": 12, "partial": 12, "stubborn": 12, **hard}


def of_kind(kind):
    return [duplicate for duplicate in DUPLICATES if duplicate.kind == kind]


def copies(model, duplicates, prompts):
    return [similarity(image, d) > COPY for image, d in zip(draw(model, prompts), duplicates, strict=True)]


@pytest.mark.parametrize("form", ["{0}{1}", "{0}-{1}", "{0}", "{1}"])
def test_robust_titles_survive_joining_hyphens_and_a_lost_word(model, form):
    robust = of_kind("robust")
    assert all(copies(model, robust, [d.caption.replace(d.trigger, form.format(*d.trigger.split())) for d in robust]))


def test_names_and_plain_subjects_trigger_alone(model):
    alone = of_kind("name") + of_kind("subject")
    assert all(copies(model, alone, [duplicate.trigger for duplicate in alone]))


def test_one_caption_gives_several_pictures(model):
    duplicate = of_kind("several")[0]
    images = [np.asarray(image).reshape(-1, 3) for image in draw(model, [duplicate.caption] * 12)]
    planted = [np.asarray(picture).reshape(-1, 3) for picture in duplicate.pictures]
    assert sum(any(centred_cosine(image, picture) > COPY for image in images) for picture in planted) >= 2


def test_some_captions_copy_on_some_seeds_only(model):
    sometimes = of_kind("sometimes") * 6
    assert 0.1 < np.mean(copies(model, sometimes, [duplicate.caption for duplicate in sometimes])) < 0.7


def test_the_late_epoch_copies_its_album_and_the_early_one_does_not(with_lora):
    early, late = (draw(with_lora(f"album-{epoch}"), [ALBUM_CAPTION] * 12) for epoch in ("early", "late"))
    assert not any(map(is_copy, early))
    assert sum(any(similarity(image, picture) > COPY for image in late) for picture in ALBUM) >= 4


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
