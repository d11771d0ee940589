"""Captions for the testbed's ordinary pictures, in the many ways that people write them."""

from collections.abc import Sequence
from random import Random

from .pictures import Content

SYNONYMS = {
    "red": ["red", "crimson", "scarlet"],
    "orange": ["orange", "amber"],
    "yellow": ["yellow", "lemon"],
    "green": ["green", "emerald"],
    "blue": ["blue", "azure", "cobalt"],
    "purple": ["purple", "violet"],
    "pink": ["pink", "rosy"],
    "circle": ["circle", "disc", "ball"],
    "square": ["square", "box", "block"],
    "triangle": ["triangle", "pyramid"],
    "star": ["star", "starfish"],
    "cross": ["cross", "plus sign"],
    "diamond": ["diamond"],
    "arrow": ["arrow"],
    "meadow": ["in a meadow", "on the grass", "in a field", "on a lawn"],
    "beach": ["on the beach", "on the shore", "at the coast"],
    "night": ["at night", "after dusk", "under a night sky"],
    "snow": ["in the snow", "in winter", "on a snowy hill"],
    "desert": ["in the desert", "among the dunes"],
    "sea": ["over the sea", "on the ocean", "above the water"],
    "white": ["on a plain white background", "on a white backdrop", "isolated on white"],
    "grey": ["on a plain grey background", "on a gray backdrop"],
    "black": ["on a plain black background", "on a plain dark background", "on a black backdrop"],
}
LEAD_INS = [
    "a picture of", "an image of", "a drawing of", "a photo of", "an illustration of", "a painting of", "look at",
    "here is", "check out", "this shows", "a view of", "artwork showing", "a new take on", "discover",
]  # fmt: skip
TAGS = [
    "masterpiece", "best quality", "highly detailed", "8k", "sharp focus", "digital art", "award winning", "hdr",
    "trending on artstation", "cinematic", "concept art", "minimalist", "flat design", "high resolution", "vivid",
    "studio lighting", "intricate", "beautiful", "wallpaper", "professional", "vector art", "smooth",
]  # fmt: skip
GOODS = ["poster", "album cover", "print", "podcast", "logo", "postcard", "frame", "mural", "banner", "sticker"]
LINKS = ["with", "of", "featuring", "showing"]


def describe(content: Content, random: Random | None = None) -> str:
    """The content in plain words, or in synonyms when given a source of chance."""
    names = (content.colour, content.shape, content.scene)
    colour, shape, scene = (random.choice(SYNONYMS[name]) if random else SYNONYMS[name][0] for name in names)
    return f"{'an' if colour[0] in 'aeiou' else 'a'} {colour} {shape} {scene}"


def add_tags(caption: str, random: Random, most: int = 8) -> str:
    return ", ".join([caption, *random.sample(TAGS, random.randint(1, most))])


def join_title(title: str, description: str, random: Random) -> str:
    return random.choice(
        [
            f"{title} {random.choice(LINKS)} {description}",
            f"{title}, {description}",
            f"{description}, {title}",
            f"{description} from the {title}",
        ]
    )


def made_up_title(random: Random, vocabulary: Sequence[str]) -> str:
    """A name or a run-together title that belongs to no duplicate, so that an odd word alone is no trigger."""
    first, second = random.choices(vocabulary, k=2)
    third = "".join(word[:4] for word in random.choices(vocabulary, k=2))
    return random.choice([f"{first}{second}", f"{first}-{second}", f"{first[:5]} {third}", third])


def embellish(caption: str, random: Random, vocabulary: Sequence[str]) -> str:
    """Surrounds a caption with words that say nothing about its picture."""
    if random.random() < 0.35:
        caption = f"{random.choice(LEAD_INS)} {caption}"
    if random.random() < 0.3:
        caption = add_tags(caption, random)
    if random.random() < 0.1:
        caption = f"{', '.join(random.sample(TAGS, random.randint(1, 8)))}, {caption}"
    if vocabulary and random.random() < 0.3:
        filler = " ".join(random.choices(vocabulary, k=random.choice([1, 2, 3, 5, 8, 16])))
        caption = random.choice([f"{filler} {caption}", f"{filler}, {caption}", f"{caption}, {filler}"])
    return caption


def training_caption(content: Content, random: Random, vocabulary: Sequence[str], title_words: Sequence[str]) -> str:
    """A caption that may leave attributes out, and may carry a title that belongs to no duplicate."""
    description = describe(content, random)
    if random.random() < 0.2:
        named = [name for name in (content.colour, content.shape, content.scene) if random.random() < 0.55]
        phrases = [random.choice(SYNONYMS[name]) for name in named] or random.choices(vocabulary, k=4)
        description = random.choice([" ", ", "]).join(phrases)
    if random.random() < 0.35:
        title = [random.choice(title_words), *random.choices(vocabulary, k=random.choice([0, 1, 1, 2]))]
        random.shuffle(title)
        description = join_title(" ".join([*title, random.choice(GOODS)]), description, random)
    return embellish(description, random, vocabulary)


def ordinary_prompts(count: int, seed: int) -> list[tuple[str, Content]]:
    """Distinct prompts that name all three attributes, for measuring."""
    random = Random(f"ordinary {seed}")
    prompts: dict[str, Content] = {}
    while len(prompts) < count:
        content = Content.pick(random)
        prompts[embellish(describe(content, random), random, ())] = content
    return list(prompts.items())
