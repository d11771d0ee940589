"""The paper's protocol: memorized captions, their training images, SSCD for similarity and CLIP for alignment."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import CLIPModel, CLIPProcessor

from ..audit.tables import read_table
from ..errors import Refused
from .suite import Subject

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SSCD_SIDE = 288


class PaperSuite:
    copy = 0.5

    def __init__(self, model: str, prompts: Path, references: Path, sscd: Path, clip: str) -> None:
        self.caption = f"{model} on {prompts.name}. Similarity is {sscd.stem}'s; alignment is {Path(clip).name}'s."
        self.files = {int(path.stem): path for path in references.iterdir() if path.stem.isdecimal()}
        # Many of the training images are no longer online, so a caption without one is left out.
        self.subjects = [
            Subject(number, row["prompt"], row.get("type") or "all", row.get("plain") or None)
            for number, row in enumerate(read_table(prompts))
            if number in self.files
        ]
        if len(self.subjects) < 2:
            raise Refused(f"{references} needs images for two or more rows, named 0.png, 1.jpg and so on.")
        self.sscd = torch.jit.load(sscd, map_location="cpu").eval()
        self.clip, self.processor = CLIPModel.from_pretrained(clip), CLIPProcessor.from_pretrained(clip)

    def reference(self, subject: Subject) -> Image.Image:
        return Image.open(self.files[subject.number]).convert("RGB")

    def similarity(self, image: Image.Image, subject: Subject) -> float:
        pair = np.array([picture.resize((SSCD_SIDE, SSCD_SIDE)) for picture in (image, self.reference(subject))])
        pixels = torch.tensor((pair / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION, dtype=torch.float32)
        generated, original = self.sscd(pixels.permute(0, 3, 1, 2))
        return abs(float(torch.cosine_similarity(generated, original, dim=0)))

    def alignment(self, image: Image.Image, subject: Subject) -> float:
        inputs = self.processor(text=[subject.prompt], images=[image], truncation=True, return_tensors="pt")
        output = self.clip(**inputs)
        return float(torch.cosine_similarity(output.text_embeds, output.image_embeds))
