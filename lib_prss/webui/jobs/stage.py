"""A stretch of sampling under one checkpoint: the first pass, the hires pass, or the refiner's share of either."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from modules import extra_networks
from torch import Tensor

from ...case import Case
from ...detection import views
from ...dossier import Dossier
from ...errors import Refused
from ...guard import Guard
from ...guidance import compose
from ...model import Condition, Predictor
from ...probe import Probe
from ..hosts import adapter
from ..hosts.call import Call
from ..hosts.model import as_condition

# A first step under this share of the top noise level would seldom clear a prompt.
LOWEST_START = 2 / 3


def batch_prompts(p: Any) -> list[str]:
    """What this pass encodes, with the LoRA tags still in where no script has changed it since."""
    encoded, typed = (p.hr_prompts, p.all_hr_prompts) if p.is_hr_pass else (p.prompts, p.all_prompts)
    tagged = {
        extra_networks.parse_prompt(text)[0]: text for text in typed[p.iteration * p.batch_size :][: p.batch_size]
    }
    return [tagged.get(text, text) for text in encoded]


class Stage:
    def __init__(self, name: str, p: Any, cond: Any, guard: Guard, dossiers: Sequence[Dossier]) -> None:
        self.name, self.guard, self.dossiers, self.prompts = name, guard, dossiers, batch_prompts(p)
        last_step = cond.batch[0][0].schedules[-1].end_at_step
        steps = (p.firstpass_steps, last_step) if p.is_hr_pass else (last_step, None)
        # Probes stay at the first pass's size, where memorized pictures form.
        self.model = adapter().model(p, (p.width, p.height), steps)
        self.prober = self.encoder = Predictor(self.model)
        if p.is_hr_pass:
            self.encoder = Predictor(adapter().model(p, (p.hr_upscale_to_x, p.hr_upscale_to_y), steps))
        self.parts_per_image = [len(parts) for parts in cond.batch]
        self.cases: list[Case] = []
        self._adopt(cond)
        self._encode_ahead()

    def _adopt(self, cond: Any) -> None:
        """Takes the host's conditions for the user's texts: those are what must be judged, and they cost nothing."""
        parts = [part for prompt in self.prompts for part in self.model.parts(prompt)]
        encoded = [part.schedules for image in cond.batch for part in image]
        if len(cond.batch) != len(self.dossiers) or [len(part.schedule) for part in parts] != list(map(len, encoded)):
            raise Refused("PRSS cannot judge this job: a script replaced the prompt's conditioning.")
        for part, entries in zip(parts, encoded, strict=True):
            for (_, text), entry in zip(part.schedule, entries, strict=True):
                if text:
                    self.encoder.encoded[text] = as_condition(entry.cond)

    def _encode_ahead(self) -> None:
        """Before the U-Net's first call: where memory is short, the host would move it out to encode a text."""
        key = (self.model.identity, self.model.networks, self.model.size, "")
        self.prober.encoded[""] = self.guard.memory.recall(key, lambda: self.model.encode([""])[0])
        # A later stage has no text to score, unless its prompt or its weights are new.
        asked = (
            text
            for image, prompt in enumerate(self.prompts)
            for text in views(self.model, prompt, self.guard.options.signal)
            if not (earlier := self._earlier_probe(image)) or text not in earlier.clean
        )
        self.prober.encode(list(asked))

    def _earlier_probe(self, image: int) -> Probe | None:
        probes = (case.probe for case in self.dossiers[image].cases.values())
        weights = self.model.identity, self.model.networks
        return next((probe for probe in probes if (probe.model.identity, probe.model.networks) == weights), None)

    def open(self, noises: Tensor, call: Call | None) -> None:
        probes = [self._probe(image, noise, call) for image, noise in enumerate(noises)]
        self.guard.open_cases(self.name, self.dossiers, self.prompts, probes)
        self.cases = [dossier.cases[self.name] for dossier in self.dossiers]

    def _probe(self, image: int, noise: Tensor, call: Call | None) -> Probe:
        """One that starts with what an earlier stage, or else the host's own call, has predicted."""
        if earlier := self._earlier_probe(image):
            probe = Probe(self.prober, noise, earlier.lower_sigma)
            probe.clean = earlier.clean
            return probe
        top = Probe(self.prober, noise)
        if call is None:
            return top
        may_start_lower = self.guard.options.signal == "auto" and LOWEST_START <= call.level / top.sigma < 1
        usable = [top, Probe(self.prober, noise, call.level)] if may_start_lower else [top]
        if not (shared := next((probe for probe in usable if call.is_at(image, probe)), None)):
            return top
        texts = ["", *(part.text_at(0) for part in self.model.parts(self.prompts[image]))]
        for text, condition in zip(texts, self.prober.encode(texts), strict=True):
            if (answer := call.answer(image, condition)) is not None:
                shared.learn(text, call.as_clean(image, answer.float()))
        return shared if shared.clean else top

    def _alternatives(self, step: int) -> dict[int, tuple[list[str], list[Condition]]]:
        chosen = {}
        for image, case in enumerate(self.cases):
            if case.choice:
                texts = [part.text_at(step) for part in self.model.parts(case.choice.prompt)]
                chosen[image] = texts, list(map(case.choice.condition, texts, self.encoder.encode(texts)))
        return chosen

    def swap_prompts(self, call: Call) -> None:
        """Before the host predicts: flagged images get their alternative."""
        for image, (_, conditions) in self._alternatives(call.step).items():
            call.replace(image, conditions)

    def redo(self, call: Call) -> None:
        """The call that opened the stage ran on the user's prompts. Flagged images' rows are made again."""
        for image, (texts, conditions) in self._alternatives(call.step).items():
            case = self.cases[image]
            call.replace(image, conditions)
            was_probed = case.choice and not case.choice.embeddings
            if was_probed and call.is_at(image, case.probe):
                clean = torch.stack([case.probe.clean[text] for text in texts])
                call.overwrite(image, call.as_output(image, clean))
            else:
                call.overwrite(image, call.predict(image, [call.condition(row) for row in call.rows[image]]))

    def steer(self, call: Call, returned: Tensor) -> None:
        """After the host's own guidance, so that no CFG shortcut can drop the anchor."""
        for image, case in enumerate(self.cases):
            if case.anchoring != "none":
                guided = call.guided(returned, image)
                call.adjust(returned, image, self._steered(call, image, guided) - guided)

    def _steered(self, call: Call, image: int, guided: Tensor) -> Tensor:
        case, rows = self.cases[image], call.rows[image]
        weights = [part.weight for part in self.model.parts(case.prompt)]
        compose_parts = partial(compose, weights=weights, base=call.output[call.negative_rows[image]])
        return case.steer(
            guided,
            q=compose_parts(call.output[rows]),
            p=lambda: compose_parts(call.predict(image, [call.replaced[row] for row in rows])),
            u=partial(self._unconditional, call, image),
            scale=call.scale,
            unit=call.level if call.output_is_noise else 1,
        )

    def _unconditional(self, call: Call, image: int) -> Tensor:
        (empty,) = self.encoder.encode([""])
        answer = call.answer(image, empty)
        return call.predict(image, [empty])[0] if answer is None else answer
