"""The core's mathematics, each piece against its published form."""

import pytest
import torch

from lib_prss.detect.calibration import threshold
from lib_prss.detect.scoring import Scorer
from lib_prss.detect.signals import SIGNALS, added_by_prompt, detail_score
from lib_prss.engine.methods import METHODS
from lib_prss.mitigate.embedding import optimise_embedding
from lib_prss.mitigate.guidance import Step, reanchor_by_degrees
from lib_prss.mitigate.plan import Blend, Plan, best_of, until_safe
from lib_prss.model.batching import Predictor
from lib_prss.model.probe import Probe
from lib_prss.model.schedules import karras_sigmas, sample_euler
from lib_prss.options import DECLARED
from lib_prss.verify import calibration as recall
from lib_prss.verify.recall import agreement
from lib_prss.verify.trace import SAME_PICTURE, resemblance

from .prompts import MEMORIZED

p, q, u, n = torch.randn(4, 4, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def probe(model):
    return Probe.seeded(Predictor(model), model.shape, 0)


@pytest.mark.parametrize("r", [0.5, 3.0, 3.4, 4.5, 5.0, 9.0])
def test_grading_is_the_authors(r):
    s, lo, hi = 7.5, 3, 5
    a = (s * lo - hi) / (s - 1)
    k = min(s, s * (r - a) / (hi - a))
    expected = u + s * (q - u) if r <= lo else p + k * (q - p) + (s - k) * (q - u)
    assert torch.allclose(
        reanchor_by_degrees(Step(u + s * (q - u), q, lambda: p, lambda: u, s, lambda _: r / lo)), expected, atol=1e-4
    )


def test_the_negative_prompt_keeps_its_full_weight_under_the_anchor():
    anchored = reanchor_by_degrees(Step(n + 7 * (q - n), q, lambda: p, lambda: u, 7, lambda _: 100))
    assert torch.allclose(anchored, p + 7 * (q - p) - 6 * (n - u), atol=1e-4)


def test_search_stops_at_the_first_safe_candidate_and_falls_back_on_the_lowest():
    def search(bar):
        scores = {"a": 3.0, "b": 0.9, "c": 0.6, "d": 2.0}
        tried = until_safe(Plan(text, score=score, safe=score <= bar) for text, score in scores.items())
        return best_of(tried).prompt, len(tried)

    assert [search(1), search(0.5)] == [("b", 2), ("c", 4)]


def test_every_choice_on_offer_is_declared():
    assert (tuple(METHODS), tuple(SIGNALS)) == (DECLARED["method"].choices, DECLARED["signal"].choices)


def test_the_threshold_meets_its_rate_and_ignores_a_memorized_calibration_prompt():
    scores = torch.empty(4000).exponential_(generator=torch.Generator().manual_seed(0))
    assert 0.005 < (scores > threshold(scores, 0.01)).float().mean() < 0.012
    polluted = torch.cat([scores[:80], torch.tensor([1000.0])])
    assert threshold(polluted, 0.01) < 1.3 * threshold(scores[:80], 0.01)


def test_the_limit_on_recall_ignores_sketches_that_are_copies():
    scores = torch.linspace(0.02, 0.12, recall.SKETCHES)
    polluted = torch.cat([scores, torch.full([2], 0.9)])
    assert recall.threshold(polluted, 0.005) == pytest.approx(recall.threshold(scores, 0.005), abs=0.02)
    assert recall.threshold(scores, 0.005) > recall.threshold(scores, 0.1) > scores.max()


def test_agreement_goes_by_the_share_of_the_frame_and_not_by_contrast():
    strip = torch.zeros(16, 16).index_fill(0, torch.arange(2), 1)
    assert agreement(p, 0.1 * p) == pytest.approx(agreement(p, p), rel=1e-3)
    assert agreement(p, p) > 0.7 > 0.2 > agreement(strip * p, strip * p) > 0.05 > abs(agreement(p, q))
    assert agreement(torch.ones(4, 16, 16), torch.ones(4, 16, 16)) == 0


def test_a_blend_pads_the_shorter_text_and_moves_every_part(probe):
    probe.predictor.encoded |= {
        "long": {"crossattn": torch.zeros(4, 1), "vector": torch.zeros(1)},
        "short": {"crossattn": torch.tensor([[4.0], [8.0]]), "vector": torch.ones(1)},
    }
    blended = Blend("long", "short", 0.25).condition(probe.predictor)
    assert (blended["crossattn"].flatten().tolist(), blended["vector"].item()) == ([1, 2, 2, 2], 0.25)


def test_a_plain_background_has_no_detail():
    assert detail_score(torch.full((4, 16, 24), 3.0)) < 1e-5


def test_cancelling_the_empty_prompts_own_picture_scores_nothing():
    assert detail_score(added_by_prompt(-u, u)) < 1e-5
    assert added_by_prompt(u + p, u).equal(u + p)


def test_copies_negatives_and_partial_copies_resemble_the_trace():
    corner = torch.zeros(16, 16).index_fill(0, torch.arange(4), 1)
    assert resemblance(p + 0.3 * q, [p]) > SAME_PICTURE
    assert resemblance(-p, [u, p]) > SAME_PICTURE
    assert resemblance(corner * p + (1 - corner) * q, [corner * p]) > SAME_PICTURE
    assert resemblance(q, [p]) < 0.2


def test_the_masked_signal_uses_the_u_nets_own_attention(model, probe):
    from diffusers.models.attention_processor import AttnProcessor

    maps = []

    class Recording(AttnProcessor):
        def __call__(self, attn, hidden_states, encoder_hidden_states=None, **kwargs):
            queries, keys = attn.to_q(hidden_states[-1:]), attn.to_k(encoder_hidden_states[-1:])
            maps.append(attn.get_attention_scores(attn.head_to_batch_dim(queries), attn.head_to_batch_dim(keys)))
            return super().__call__(attn, hidden_states, encoder_hidden_states)

    def denoise(x, sigma):
        empty, text = model.predict(model.encode(["", MEMORIZED]), torch.stack([x, x]), sigma)
        return empty + 7.5 * (text - empty)

    layers = [block.attentions[0].transformer_blocks[0].attn2 for block in model.pipeline.unet.down_blocks[1:]]
    stock = layers[0].processor
    for layer in layers:
        layer.set_processor(Recording())
    sample_euler(denoise, probe.latent / probe.sigma, karras_sigmas(model.sigma_max, 20))
    for layer in layers:
        layer.set_processor(stock)

    end = model.pipeline.tokenizer(MEMORIZED).input_ids.index(model.pipeline.tokenizer.eos_token_id)
    squares = [found[..., end].mean(0).view(1, 1, side, side) for found, side in zip(maps[-2:], (8, 4), strict=True)]
    mask = sum(torch.nn.functional.interpolate(square, 16, mode="bilinear")[0] for square in squares) / 2
    (gap,) = probe.gaps([MEMORIZED])
    at_512 = 4 * (gap / model.sigma_max * mask).norm() / mask.mean()
    assert Scorer.for_prompt(probe, SIGNALS["masked"], MEMORIZED).highest([MEMORIZED]) == pytest.approx(
        float(at_512), rel=1e-3
    )


def test_pe_lowers_the_signal_and_leaves_the_start_token(probe):
    before = Scorer.for_prompt(probe, SIGNALS["magnitude"], MEMORIZED).highest([MEMORIZED])
    original = probe.predictor.encode([MEMORIZED])[0]["crossattn"]
    found = optimise_embedding(Scorer.for_prompt(probe, SIGNALS["magnitude"], MEMORIZED, 0.8 * before), MEMORIZED)
    assert found.score <= 0.8 * before
    assert found.embedding[0].equal(original[0])
    assert not found.embedding[1].equal(original[1])
