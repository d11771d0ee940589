"""The loop on a bare model, for what a WebUI can do and diffusers cannot, such as a CFG scale below 1."""

import torch

from lib_prss.bench.sampler import Batch
from lib_prss.engine.loop import Drawing, draw_checked
from lib_prss.engine.reporting import report
from lib_prss.hosts.diffusers.canvas import STAGE
from lib_prss.mitigate.plan import Plan
from lib_prss.model.schedules import sample_euler


class Hostless(Batch):
    """It follows a plan's texts, seed and LoRA weight, and does not re-anchor."""

    stage_names = (STAGE,)

    def render(self):
        return self._sample(list(map(Plan, self.prompts)), self.noises)

    def render_guarded(self, guard):
        self.images = self.open_images(guard)
        return draw_checked(guard, self, self.images), [report(guard, image) for image in self.images]

    def draw(self, wanted, lora_share):
        plans = [image.stages[STAGE].plan or Plan(image.prompt) for image in self.images]
        noises = torch.stack([image.noise([STAGE], own) for image, own in zip(self.images, self.noises, strict=True)])
        with self.model.networks_at(lora_share):
            return Drawing(self._sample(plans, noises), STAGE)

    def _sample(self, plans, noises):
        texts = [plan.text(prompt, plan.prompt) for plan, prompt in zip(plans, self.prompts, strict=True)]
        negatives = ["" if plan.drops_negative else self.sampling.negative for plan in plans]

        def step(latents, sigma):
            q, n = self.predictor.predict([*texts, *negatives], [*latents, *latents], sigma).chunk(2)
            return n + self.sampling.scale * (q - n)

        return sample_euler(step, noises, self.sigmas)
