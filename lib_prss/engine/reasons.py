"""Why an image is withheld or flagged, in the user's words."""

INTERRUPTED = "It was interrupted before it could pass its check."
BLOCKED = "The prompt brings up a memorized picture, and PRSS is set to block such prompts."
BLOCKED_PICTURE = "It came out as a memorized picture, and PRSS is set to block those."
NO_WAY_OUT = (
    "Every way of drawing it gave a picture that the model memorized. Use other words, or leave out any embedding. "
    "In img2img, the source may be that picture."
)
SOURCE_IS_A_COPY = "The source is a picture that the model memorized, and the denoising strength leaves it unchanged."
NO_RETRY_AFTER_REFINER = (
    "It must be drawn again to avoid a memorized picture, and this host cannot try again after a refiner."
)
DELIVERED_ANYWAY = "It resembles a memorized picture, and only the auto method tries again."
REPORT_ONLY = "PRSS is set to report only, so this may be a copy."
