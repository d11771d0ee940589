"""From the prompt box to the prompt that a job samples, and back."""

from collections.abc import Sequence

from modules import shared
from modules import styles as host_styles

from .host_scripts import host_script


def as_sampled(prompt: str, styles: Sequence[str]) -> str:
    styled: str = shared.prompt_styles.apply_styles_to_prompt(prompt, styles)
    comments = host_script("comments.py")
    is_stripped = getattr(shared.opts, "enable_prompt_comments", True)  # reForge has no such switch
    return comments.strip_comments(styled) if comments and is_stripped else styled


def as_typed(prompt: str, styles: Sequence[str]) -> str:
    """The styles stay selected, so their words would otherwise come twice."""
    for style in reversed(shared.prompt_styles.get_style_prompts(styles)):
        prompt = host_styles.extract_style_text_from_prompt(style, prompt)[1] if style else prompt
    return prompt
