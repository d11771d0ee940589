"""The core's mathematics, each piece against its published form."""

import pytest
import torch

from lib_prss.calibration import Calibration
from lib_prss.detection import Detector
from lib_prss.embedding import optimise_embedding
from lib_prss.guidance import reanchor, reanchor_by_degrees
from lib_prss.model import Predictor
from lib_prss.probe import Probe, seeded_noise
from lib_prss.sampling import karras_sigmas, sample_euler
from lib_prss.search import Candidate, search
from lib_prss.signals import added_by_prompt, detail_score
from lib_prss.verification import COPY_RESEMBLANCE, resemblance

from .prompts import MEMORIZED

p, q, u, n = torch.randn(4, 4, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def probe(model):
    return Probe(Predictor(model), seeded_noise(0, model.shape, model.device))


@pytest.mark.parametrize("r", [0.5, 3.0, 3.4, 4.5, 5.0, 9.0])
def test_grading_is_the_authors(r):
    s, lo, hi = 7.5, 3, 5
    a = (s * lo - hi) / (s - 1)
    k = min(s, s * (r - a) / (hi - a))
    expected = u + s * (q - u) if r <= lo else p + k * (q - p) + (s - k) * (q - u)
    assert torch.allclose(
        reanchor_by_degrees(u + s * (q - u), q, u, lambda: p, s, lambda _: r, lo), expected, atol=1e-4
    )


def test_the_negative_prompt_keeps_its_full_weight_under_the_anchor():
    anchored = reanchor_by_degrees(n + 7 * (q - n), q, u, lambda: p, 7, lambda _: 100, 1)
    assert torch.allclose(anchored, reanchor(p, q, 7) - 6 * (n - u), atol=1e-4)


def test_search_stops_at_the_first_safe_candidate_and_falls_back_on_the_lowest():
    scores, judged = {"a": 3.0, "b": 2.0, "c": 0.9, "d": 0.1}, []

    def judge(threshold):
        return lambda text: judged.append(text) or Candidate(text, scores[text], scores[text] <= threshold)

    assert (next(search(scores, judge(1))).prompt, judged) == ("c", ["a", "b", "c"])
    assert next(search("abc", judge(0.5))).prompt == "c"
    assert next(search("ab", judge(0.5))).prompt == "b"


def test_the_threshold_meets_its_rate_and_ignores_a_memorized_calibration_prompt():
    scores = torch.empty(4000).exponential_(generator=torch.Generator().manual_seed(0))
    threshold = Calibration(scores, u).threshold(0.01)
    assert 0.005 < (scores > threshold).float().mean() < 0.012
    sample = scores[:80]
    polluted = torch.cat([sample, torch.tensor([1000.0])])
    assert Calibration(polluted, u).threshold(0.01) < 1.3 * Calibration(sample, u).threshold(0.01)


def test_a_plain_background_has_no_detail():
    assert detail_score(torch.full((4, 16, 24), 3.0)) < 1e-5


def test_cancelling_the_empty_prompts_own_picture_scores_nothing():
    assert detail_score(added_by_prompt(-u, u)) < 1e-5
    assert added_by_prompt(u + p, u).equal(u + p)


def test_copies_negatives_and_partial_copies_resemble_the_trace():
    corner = torch.zeros(16, 16).index_fill(0, torch.arange(4), 1)
    assert resemblance(p + 0.3 * q, [p]) > COPY_RESEMBLANCE
    assert resemblance(-p, [u, p]) > COPY_RESEMBLANCE
    assert resemblance(corner * p + (1 - corner) * q, [corner * p]) > COPY_RESEMBLANCE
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
    sample_euler(denoise, probe.noise, karras_sigmas(model.sigma_max, 20))
    for layer in layers:
        layer.set_processor(stock)

    end = model.pipeline.tokenizer(MEMORIZED).input_ids.index(model.pipeline.tokenizer.eos_token_id)
    squares = [found[..., end].mean(0).view(1, 1, side, side) for found, side in zip(maps[-2:], (8, 4), strict=True)]
    mask = sum(torch.nn.functional.interpolate(square, 16, mode="bilinear")[0] for square in squares) / 2
    (gap,) = probe.gaps([MEMORIZED])
    at_512 = 4 * (gap / model.sigma_max * mask).norm() / mask.mean()
    assert Detector(probe, MEMORIZED, "masked").findings(MEMORIZED)[0].score == pytest.approx(float(at_512), rel=1e-3)


def test_pe_lowers_the_signal_and_leaves_the_start_token(probe):
    detector = Detector(probe, MEMORIZED, "magnitude")
    before, original = detector.findings(MEMORIZED)[0].score, probe.predictor.encode([MEMORIZED])[0]["crossattn"]
    embedding, after = optimise_embedding(Detector(probe, MEMORIZED, "magnitude", 0.8 * before), MEMORIZED)
    assert after <= 0.8 * before
    assert embedding[0].equal(original[0])
    assert not embedding[1].equal(original[1])
