"""What each method means."""

from dataclasses import dataclass
from functools import partial

from ..mitigate.blending import blend
from ..mitigate.embedding import engineer
from ..mitigate.guidance import Guidance, reanchor, reanchor_by_degrees, softened
from ..mitigate.lora_weight import lower_lora_weight
from ..mitigate.negative_prompt import drop_negative_prompt
from ..mitigate.plan import Lever, Plan
from ..mitigate.reseeding import reseed
from ..mitigate.rewording import reword
from ..mitigate.softening import soften
from ..verify.checks import Checker, check_recall, check_traces


@dataclass(frozen=True)
class Method:
    # Tried in order, until one gives a safe plan.
    levers: tuple[Lever, ...]
    # For a plan that is safe by itself, and for one that is not. None leaves the host's guidance as it is.
    safe_guidance: Guidance | None = None
    unsafe_guidance: Guidance | None = None
    checks: tuple[Checker, ...] = (check_recall, check_traces)
    # A published method draws once, trusts a low score, and delivers a picture that fails as flagged.
    is_published: bool = True
    # Whether its plans are words, which can be pasted, or handed on to a later stage.
    rewords: bool = True

    def anchoring(self, plan: Plan) -> Guidance | None:
        return self.safe_guidance if plan.safe and not plan.anchored else self.unsafe_guidance

    def guidance(self, plan: Plan) -> Guidance | None:
        return partial(softened, self.anchoring(plan)) if plan.softened else self.anchoring(plan)


METHODS = {
    # The first four levers apply only where the negative prompt, a LoRA, guidance or the seed is the cause.
    "auto": Method(
        (drop_negative_prompt, lower_lora_weight, soften, reseed, reword, blend),
        unsafe_guidance=reanchor_by_degrees,
        is_published=False,
    ),
    "paper": Method((reword,), reanchor, reanchor),
    "search": Method((reword,)),
    "pe": Method((engineer,), rewords=False),
    "pe-anchor": Method((engineer,), reanchor, reanchor, rewords=False),
}
