"""Why an image is withheld or flagged, and what to do next, in the user's words."""

from collections.abc import Sequence
from dataclasses import dataclass

INTERRUPTED = "It was interrupted before it could pass its check."
BLOCKED = "It would be a memorized picture, and PRSS is set to block those."
BLOCKED_PICTURE = "It came out as a memorized picture, and PRSS is set to block those."
NO_WAY_OUT = "Every way of drawing it gave a picture that the model memorized."
SOURCE_IS_A_COPY = "No step was drawn, so it would be the source unchanged."
NO_RETRY_AFTER_REFINER = (
    "It must be drawn again to avoid a memorized picture, and this host cannot try again after a refiner."
)
DELIVERED_ANYWAY = "It resembles a memorized picture, and only the auto method tries again."
REPORT_ONLY = "PRSS is set to report only, so this may be a copy."
SOURCE_IS_A_REFERENCE = "It matches a reference picture."
FINAL_MATCH = (
    "The finished picture matches a reference picture. Use another source, or switch off the script that added it."
)
# In place of those above, where only the comparison with the reference pictures has failed.
OF_A_REFERENCE = {
    BLOCKED_PICTURE: "It matches a reference picture, and PRSS is set to block those.",
    NO_WAY_OUT: "Every way of drawing it matched a reference picture.",
    NO_RETRY_AFTER_REFINER: "It matches a reference picture, and this host cannot try again after a refiner.",
    DELIVERED_ANYWAY: "It matches a reference picture, and only the auto method tries again.",
    REPORT_ONLY: "It matches a reference picture, and PRSS is set to report only.",
}
NO_PREVIEW = "no preview until the picture is checked"

_CHOOSE_PROTECT = "Or choose protect, and PRSS looks for an alternative."
# The way out that PRSS's own controls or the host's offer.
OTHERWISE = {
    BLOCKED: _CHOOSE_PROTECT,
    BLOCKED_PICTURE: _CHOOSE_PROTECT,
    REPORT_ONLY: _CHOOSE_PROTECT,
    DELIVERED_ANYWAY: "Or set Method to auto.",
    NO_RETRY_AFTER_REFINER: "Or switch the refiner off.",
}
WORDS_NAMED = 2


@dataclass(frozen=True)
class Causes:
    """What brings a memorized picture into one stage of an image."""

    # The denoising strength, if the source is that picture.
    source_strength: float | None = None
    negative: bool = False
    # Empty where they are to blame, but the prompt does not name them.
    loras: tuple[str, ...] | None = None
    embeddings: tuple[str, ...] = ()
    words: bool = False
    # Whether the first step gave no warning, so that another seed may do.
    seed: bool = False
    # A reference picture that the model does not recall, so that what led to it is not known.
    reference: bool = False


def _quoted(names: Sequence[str], joint: str) -> str:
    return f" {joint} ".join(f'"{name}"' for name in names)


def advice(causes: Causes, triggers: Sequence[str], box: str) -> list[str]:
    """Each cause with its next step. `box` is what the page calls the prompt that is to blame."""
    found = []
    if causes.source_strength is not None:
        found.append(
            f"The source image is that picture, and a denoising strength of {causes.source_strength:g} keeps it. "
            "Use another source, or raise the denoising strength."
        )
    if causes.negative:
        found.append("The negative prompt brings it up. Take the picture's words out of the negative prompt.")
    if causes.loras is not None:
        lora = f"The LoRA {_quoted(causes.loras, 'or')}" if causes.loras else "A LoRA"
        found.append(f"{lora} copies it, and the checkpoint alone does not. Lower the LoRA's weight, or leave it out.")
    if causes.embeddings:
        found.append(f"The embedding {_quoted(causes.embeddings, 'or')} brings it up. Leave the embedding out.")
    if causes.words:
        most = f", above all {_quoted(triggers[:WORDS_NAMED], 'and')}" if triggers else ""
        step = "Use other words or another seed." if causes.seed else "Use other words."
        found.append(f"The words of the {box} bring it up{most}. {step}")
    if causes.reference:
        found.append("If you gave ControlNet or a script that picture, use another. If not, use other words.")
    return found
