"""Guards one run of the host's main loop, from its first batch to its result."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from modules import extra_networks, processing, shared
from PIL.Image import Image
from torch import Tensor

from ....engine.guard import Guard
from ....engine.image import ImageRecord
from ....engine.reasons import INTERRUPTED
from ....engine.reporting import report as report_on
from ....errors import PrssError, Refused, Withheld
from ....model.probe import seeded_noise
from ....model.protocol import latent_shape
from ....options import check_length
from ....report import Report
from .. import infotext, runs
from ..adapters import adapter, pixels
from ..arguments import is_forced
from ..host_scripts import selected_script
from . import sources, upscales
from .delivery import Delivery, images_for_each
from .passes import Pass, calling_script, left_out, with_passes
from .reference_check import ReferenceCheck
from .sampling_pass import SamplingPass
from .stage import batch_prompts

SCRIPTS_THAT_TAKE_GAPS = ("prompts from file or textbox", "x/y/z plot")
WITHOUT_SAMPLERS = "PRSS cannot judge this job: a script samples it without the WebUI's samplers."
# The host's number for "Masked content: original".
KEEPS_MASKED_CONTENT = 1


class Stop(BaseException):
    """Carries an error out of a callback or another script's hook, where the host swallows any `Exception`."""

    def __init__(self, error: PrssError) -> None:
        self.error = error


def _hand_back(sample: Callable[[Tensor], Tensor], source: Tensor, start: Tensor) -> Tensor:
    """So that what is checked is what will be delivered."""
    return source.to(sample(start)).repeat(len(start), 1, 1, 1)


class Job:
    """`outer` is the job inside which a script has started this one."""

    def __init__(self, p: Any, guard: Guard, outer: "Job | None") -> None:
        self.p, self.guard, self.outer = p, guard, outer
        self.tiles = None if outer else upscales.tiles_of(p)
        # Images go by their place in the job. They have a record while they are sampled, and then only a report.
        self.reports: dict[int, Report] = {}
        self.images: dict[int, ImageRecord] = {}
        self.batch: list[int] = []
        self.noises: Tensor | None = None
        self.sampling: SamplingPass | None = None
        # Other scripts' passes over each image. Those under None were for no image in particular.
        self.passes: dict[int | None, list[Pass]] = defaultdict(list)
        self.is_postprocessing = False
        # What stands in for a withheld face or tile, and the places at which that is a memorized picture too.
        self.sources: list[Any] = list(p.init_images) if self._can_be_left_out() else []
        self.copied_sources: set[int] = set()
        self.delivery: Delivery | None = None
        self.is_one_of_many = False

    def run(self, main_loop: Callable[[Any], Any]) -> Any:
        with nullcontext() if self.outer else runs.recording(self.p, self.reports):
            try:
                return self._finish(self._run(main_loop))
            except Stop as stop:
                raise stop if self.outer else stop.error from None

    def _run(self, main_loop: Callable[[Any], Any]) -> Any:
        p, model = self.p, adapter().model
        for prompt in (p.prompt, getattr(p, "hr_prompt", "")):
            for text in prompt if isinstance(prompt, list) else [prompt]:
                check_length(text or "")

        # Scripts share this dictionary between jobs, and ours must not reach another.
        settings = infotext.settings(self.guard.options)
        p.extra_generation_params = infotext.without_ours(p.extra_generation_params) | settings
        if self.tiles is None:
            p.extra_generation_params |= infotext.per_image(self._report_for)
        try:
            with model.running_job(), self._comparing():
                return main_loop(p)
        except (Exception, Stop) as error:
            self._tidy_up(error)
            raise
        finally:
            p.extra_generation_params = infotext.without_ours(p.extra_generation_params) | settings
            self.reports.update({place: self._with_passes(place) for place in self.reports})

    def _comparing(self) -> ExitStack:
        """A face or a tile is compared with the reference pictures as part of the picture that it goes into."""
        with ExitStack() as stack:
            if not self.outer and (check := ReferenceCheck.for_job(self.p, self.guard)):
                self.delivery = self.p.prss_delivery = Delivery(self.p, check, self.guard.delivers_copies)
                if self.tiles is None:
                    stack.enter_context(check.in_the_loop(self.guard))
                    stack.enter_context(self.delivery.watching(partial(self._compare_finished, self.delivery)))
            return stack.pop_all()

    def _compare_finished(self, delivery: Delivery, picture: Image) -> Image:
        place = self.batch[self.p.batch_index]
        self._record(place, delivery.judged(self.reports[place], picture))
        self._skip_an_empty_grid()
        return delivery.blank_for(picture) if self.reports[place].verdict == "withheld" else picture

    def _record(self, place: int, report: Report) -> None:
        heading = f"PRSS, image {place + 1} (seed {self.p.all_seeds[place]}): "
        if place in self.reports:
            self.p.comments.pop(heading + self.reports[place].summary, None)
        self.reports[place] = report
        self.p.comment(heading + report.summary)
        if report.verdict == "withheld":
            self._go_on_without(place)

    def _tidy_up(self, error: BaseException) -> None:
        """The host does none of this for a job that fails, and scripts would leave their hooks on for the next."""
        p = self.p
        if p.extra_network_data and not p.disable_extra_networks:
            extra_networks.deactivate(p, p.extra_network_data)
        if p.scripts and p.all_seeds:
            with suppress(Exception):
                p.scripts.postprocess_batch(p, torch.zeros(0, 3, p.height, p.width), batch_number=p.iteration)
                p.scripts.postprocess(p, processing.Processed(p, [], p.all_seeds[0]))
        if self.outer and isinstance(error, Exception):
            self.outer.p.comment(f"PRSS stopped another script's inner pass. {error}")

    def sample_batch(self, sample: Callable[[], Any]) -> Any:
        p, self.noises, self.is_postprocessing = self.p, None, False
        prompts = enumerate(batch_prompts(p), p.iteration * p.batch_size)
        self.images = {place: ImageRecord(prompt) for place, prompt in prompts}
        self.batch = list(self.images)
        if not self.reports:  # later, ADetailer adds its steps to the count
            self.is_one_of_many = shared.state.job_count > p.n_iter * (2 if getattr(p, "enable_hr", False) else 1)
        samples = sample()
        if self.noises is None and not shared.state.interrupted:
            raise Refused(WITHOUT_SAMPLERS)
        for place in self.batch:
            self._record(place, report_on(self.guard, self.images.pop(place)))
        return samples

    def run_pass(
        self, sampler: Any, sample: Callable[[Tensor], Tensor], noise: Tensor, source: Tensor | None
    ) -> Tensor:
        p = self.p
        if self.noises is None:
            multiplier = getattr(p, "initial_noise_multiplier", 1.0)
            if p.is_hr_pass or not multiplier:  # there is no first-pass noise to probe on
                shape = latent_shape(p.width, p.height)
                self.noises = torch.stack([seeded_noise(seed % 2**63, shape, noise.device) for seed in p.seeds])
            else:
                self.noises = noise / multiplier
        images = list(self.images.values())
        if size := sources.skipped_size(p):
            sample = partial(_hand_back, sample, pixels.encoded(p.init_images[0], size))
        self.sampling = SamplingPass(p, sampler, sample, noise, source is not None, self.guard, images, self.noises)
        try:
            latents = self.sampling.run()
            for row, (place, image) in enumerate(self.images.items()):
                is_left_out = self.sources and image.withheld_because
                if is_left_out and source is not None and self.sampling.is_a_copy(image, source[row]):
                    self.copied_sources.add(place)
            if self.tiles == [] and (whole := upscales.source_of(p)):
                self._check_upscaled(self.sampling, images[0], pixels.encoded(whole, (p.width, p.height)))
            return latents
        except PrssError:
            raise
        except Exception as error:
            raise PrssError(f"The job failed under PRSS, and no unchecked image was kept. {error!r}") from error
        finally:
            self.sampling = None

    def _check_upscaled(self, sampling: SamplingPass, image: ImageRecord, source: Tensor) -> None:
        """Each tile is an enlarged part, in which the model would not know its picture again."""
        if not sampling.is_a_copy(image, source):
            return
        if not self.guard.delivers_copies:
            self.reports[self.batch[0]] = Report("withheld", image.prompt, note=upscales.OF_A_COPY)
            raise Stop(Withheld(f"PRSS: {upscales.OF_A_COPY}"))
        self.p.prss_source_report = Report("flagged", image.prompt, note=upscales.OF_A_COPY)

    def _can_be_left_out(self) -> bool:
        """Whether this is a pass over part of a picture, and the sampler sees the source as it would be handed back."""
        p = self.p
        if not (self.outer or self.tiles is not None) or not getattr(p, "init_images", None):
            return False
        return p.do_not_save_samples and (p.image_mask is None or p.inpainting_fill == KEEPS_MASKED_CONTENT)

    def _go_on_without(self, place: int) -> None:
        """Stops the job, unless it can do without this withheld image."""
        error = Withheld(f"PRSS: {self.reports[place].note}")
        if place in self.copied_sources and (is_forced() or self.guard.options.on_risk == "block"):
            self._hand_on([self.reports[place]])
            raise Stop(error)
        if not self.sources and not self._can_leave_gaps():
            self._hand_on([left_out(self.reports[place], source_is_a_copy=False)])
            raise error

    def _can_leave_gaps(self) -> bool:
        """Most scripts pick results by position, such as the tiles of an upscale. In an inner pass ours may not run."""
        if self.outer or not self.p.script_args:
            return False
        return selected_script(self.p) in ("", *SCRIPTS_THAT_TAKE_GAPS)

    def drop_withheld(self, images: list[Any]) -> None:
        """Takes withheld images, which are blank by now, out of the batch before the host saves it."""
        p, self.is_postprocessing = self.p, True
        if p.iteration * p.batch_size not in self.reports:
            raise Stop(Refused(WITHOUT_SAMPLERS))
        kept = [row for row, place in enumerate(self.batch) if self.reports[place].verdict != "withheld"]
        if self.sources or len(kept) == len(self.batch) or len(images) != len(self.batch):
            return
        images[:], self.batch = [images[row] for row in kept], [self.batch[row] for row in kept]
        for name in ("prompts", "negative_prompts", "seeds", "subseeds"):
            setattr(p, name, [getattr(p, name)[row] for row in kept])
        self._skip_an_empty_grid()

    def _skip_an_empty_grid(self) -> None:
        p = self.p
        is_last = p.iteration == p.n_iter - 1 or shared.state.interrupted or shared.state.stopping_generation
        if is_last and not self._delivered():  # the host cannot make a grid of nothing
            p.do_not_save_grid = True

    def _delivered(self) -> list[int]:
        return [place for place, report in self.reports.items() if report.verdict != "withheld"]

    def _report_for(self, index: int, in_job: bool) -> Report | None:
        place = index if in_job else self.batch[index]
        if place in self.images:
            return report_on(self.guard, self.images[place])
        return self._with_passes(place) if place in self.reports else None

    def _with_passes(self, place: int) -> Report:
        return with_passes(self.reports[place], self.passes[None] + self.passes[place])

    def _hand_on(self, reports: list[Report]) -> None:
        """To the picture that this job is a pass of, if it is one."""
        passes = self.tiles
        if outer := self.outer:
            batch, index = outer.batch, outer.p.batch_index
            passes = outer.passes[batch[index] if outer.is_postprocessing and index < len(batch) else None]
        if passes is not None:
            passes += [Pass(calling_script(), report) for report in reports]

    def _leave_out(self, place: int, result: Any) -> Report:
        """Puts the source where the blank is. Masks may follow each image."""
        at = result.index_of_first_image + place * images_for_each(self.p)
        result.images[at] = self.sources[place % len(self.sources)].resize(result.images[at].size)
        return left_out(self.reports[place], place in self.copied_sources)

    def _finish(self, result: Any) -> Any:
        if result.images and not self.reports:
            raise Refused(WITHOUT_SAMPLERS)
        for place, report in self.reports.items():
            if self.sources and report.verdict == "withheld":
                self.reports[place] = self._leave_out(place, result)
        if self.delivery and self.tiles is None:
            self.delivery.drop_blanks(result)
            self.delivery.check_result(result)
        reports, delivered = list(self.reports.values()), self._delivered()
        self._hand_on(reports)
        # Only a job on its own fails. A script that runs many, such as prompts from file, must get on with the rest.
        if not delivered and not self.is_one_of_many and any(report.note != INTERRUPTED for report in reports):
            raise Withheld(f"PRSS: {reports[0].note}")
        if len(delivered) < len(reports):
            for name in ("all_prompts", "all_negative_prompts", "all_seeds", "all_subseeds"):
                setattr(result, name, [getattr(result, name)[place] for place in delivered or [0]])
        if not delivered and self.is_one_of_many:  # or the host's placeholders would be dealt out to the next images
            result.images, result.infotexts, result.all_prompts, result.all_seeds = [], [], [], []
        result.extra_generation_params = {**self.p.extra_generation_params, **infotext.structured(reports)}
        return result
