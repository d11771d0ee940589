"""The adapter for Forge and reForge. They share a design, and `forge` and `reforge` hold where they name it apart."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple
from uuid import uuid4

import torch
from modules import processing, shared
from torch import Tensor

from ....errors import Refused
from ....model import generators
from ....model.protocol import Condition, latent_shape, stack
from ..patching import swapped
from . import modifiers, overrides
from .call import Call
from .model import FLOW_MODEL, WebUIModel, loaded_loras, refuse_family

NO_LORAS = "[]"
# The latent alone, or with inpainting's mask and canvas.
KNOWN_INPUT_CHANNELS = (4, 9)
# Any other option, such as FreeU's or an IP-Adapter's, changes the predictions.
HARMLESS_OPTIONS = (
    # These act on finished predictions.
    *("sampler_cfg_function", "sampler_post_cfg_function", "disable_cfg1_optimization"),
    # The group of the U-Net's options, and a note that Neo's samplers always leave in it.
    *("transformer_options", "sampling_sigmas"),
)


def _text_inputs(conditions: Sequence[Condition], device: torch.device) -> dict[str, Tensor]:
    names = {"crossattn": "c_crossattn", "vector": "y"}
    return {names[key]: rows.to(device) for key, rows in stack(conditions).items()}


def scaled_patches(patches: Mapping[str, Sequence[Any]], share: float) -> dict[str, list[Any]]:
    return {layer: [(share * weight, *rest) for weight, *rest in changes] for layer, changes in patches.items()}


def scale_patches(unet: Any, share: float) -> None:
    """As reForge and Neo keep LoRAs. The id tells the host whether its weights are up to date."""
    unet.patches, unet.patches_uuid = scaled_patches(unet.patches, share) if share else {}, uuid4()


class ForkModel(WebUIModel):
    """Probes see the checkpoint and its LoRAs, without the patches that scripts such as ControlNet put on a job."""

    # Loading a checkpoint again drops those patches.
    survives_refiner = False
    # The host's module that moves models on and off the GPU.
    memory: Any
    may_be_off_gpu = False

    def __init__(self, p: Any, size: tuple[int, int], steps: tuple[int, int | None]) -> None:
        super().__init__(p, size, steps)
        if self.sigma_max <= 1:
            raise refuse_family(FLOW_MODEL)
        if (channels := getattr(self._unet.model.diffusion_model, "in_channels", None)) not in KNOWN_INPUT_CHANNELS:
            raise refuse_family(f"a model with {channels} input channels")
        width, height = (p.hr_upscale_to_x, p.hr_upscale_to_y) if p.is_hr_pass else size
        self.job_latents = torch.empty(p.batch_size, *latent_shape(width, height), device="meta")

    @staticmethod
    @abstractmethod
    def _load_chosen_checkpoint(p: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def _prepare_sampling(unet: Any, x: Tensor) -> None: ...

    @staticmethod
    @abstractmethod
    def _scale_loras(unet: Any, share: float) -> None: ...

    @staticmethod
    @abstractmethod
    def _schedule_of(model: Any) -> Any:
        """What holds the checkpoint's noise levels."""

    @staticmethod
    def _has_zero_snr(model: Any) -> bool:
        return bool(getattr(model.model_config, "ztsnr", False))

    @classmethod
    def _restore_schedule(cls, model: Any, sigmas: Tensor) -> None:
        cls._schedule_of(model).set_sigmas(sigmas)

    @property
    def _unet(self) -> Any:
        return shared.sd_model.forge_objects.unet

    def _restore_unet(self) -> None:
        """To load another network, the host may move the U-Net off the GPU. Nothing of its own moves it back."""
        self.may_be_off_gpu = False
        name = "extra_model_patchers_during_sampling"  # the host adds to this list each time
        with swapped(self._unet, name, getattr(self._unet, name).copy()):
            self._prepare_sampling(self._unet, self.job_latents)

    def _read_networks(self, model: Any) -> str:
        applied = model.current_lora_hash
        return "" if applied == NO_LORAS else f"{applied} {[net.mtime for net in loaded_loras()]}"

    @classmethod
    @contextmanager
    def standing_by(cls, p: Any) -> Iterator[None]:
        cls._load_chosen_checkpoint(p)
        model = shared.sd_model
        model.forge_objects = model.forge_objects_after_applying_lora.shallow_copy()
        processing.apply_circular_forge(model, p.tiling)
        schedule = cls._schedule_of(model)
        sigmas = schedule.sigmas
        with torch.inference_mode(), ExitStack() as undo:
            if shared.opts.sd_noise_schedule == "Zero Terminal SNR" or cls._has_zero_snr(model):
                undo.callback(schedule.set_sigmas, sigmas)
                schedule.set_sigmas(processing.rescale_zero_terminal_snr_sigmas(sigmas).to(sigmas))
            yield

    @classmethod
    @contextmanager
    def running_job(cls) -> Iterator[None]:
        """For zero terminal SNR the host rescales the noise levels round each batch, with no `finally`."""
        rescale, before = processing.rescale_zero_terminal_snr_sigmas, list[tuple[Any, Tensor]]()

        def note_and_rescale(sigmas: Tensor) -> Tensor:
            before[:] = [(shared.sd_model, sigmas)]
            return rescale(sigmas)

        try:
            with swapped(processing, "rescale_zero_terminal_snr_sigmas", note_and_rescale):
                yield
        except BaseException:
            for model, sigmas in before:
                cls._restore_schedule(model, sigmas)
            raise

    def _keeping_unet_loaded(self) -> AbstractContextManager[None]:
        """With nothing moved out for it, the host runs what does not fit of the text encoder from main memory."""
        return swapped(self.memory, "free_memory", lambda *_, **__: [])

    def encode(self, texts: Sequence[str]) -> list[Condition]:
        conditions = super().encode(texts)
        self._restore_unet()
        return conditions

    @cached_property
    def _empty_canvas(self) -> Tensor:
        canvas = super()._empty_canvas
        self._restore_unet()
        return canvas

    def decoded(self, latents: Tensor) -> Sequence[Tensor]:
        self.may_be_off_gpu = True  # most pictures need no further row, so the U-Net is not fetched back yet
        return super().decoded(latents)

    def predict(self, conditions: Sequence[Condition], latents: Tensor, sigma: float) -> Tensor:
        if self.may_be_off_gpu:
            self._restore_unet()
        network, half = self._unet.model, len(latents) // 2
        # As the host does. Some drivers would not fail, but crawl on in shared memory.
        if half and network.memory_required(list(latents.shape)) > self.memory.get_free_memory(self.device):
            halves = (self.predict(conditions[rows], latents[rows], sigma) for rows in (slice(half), slice(half, None)))
            return torch.cat(list(halves))
        inputs = _text_inputs(conditions, self.device)
        if network.diffusion_model.in_channels > latents.shape[1]:
            inputs["c_concat"] = self._empty_canvas.expand(len(latents), -1, -1, -1)
        with overrides.suspended(network.diffusion_model):
            sigmas = latents.new_full([len(latents)], sigma)
            return network.apply_model(latents, sigmas, transformer_options={}, **inputs)

    @contextmanager
    def _scaled_networks(self, share: float) -> Iterator[None]:
        model = shared.sd_model
        objects = model.forge_objects.shallow_copy()
        objects.unet = objects.unet.clone()
        self._scale_loras(objects.unet, share)
        if not share:
            objects.clip = model.forge_objects_original.clip
        try:
            with swapped(model, "forge_objects", objects):
                self._restore_unet()
                yield
        finally:
            self._restore_unet()

    def down_blocks(self) -> torch.nn.Module:
        return self._unet.model.diffusion_model.input_blocks


class Predicted(NamedTuple):
    """What the host asked its model, and the answers for the prompts and the negative prompts."""

    arguments: tuple[Any, ...]
    answers: Sequence[Tensor]


class ForkCall(Call):
    """The host answers with one row for each image: the weighted mean of its AND parts."""

    # The host's module that samples, and the function there that predicts for both prompts.
    sampling: Any
    predictor: str

    @classmethod
    @contextmanager
    def listening(cls, on_denoised: Callable[[Any], None]) -> Iterator[None]:
        """The denoised callback never fires, and CFG++ samplers drop a post-CFG function."""
        predict = getattr(cls.sampling, cls.predictor)

        def report(*args: Any, **kwargs: Any) -> Any:
            answers = predict(*args, **kwargs)
            if not modifying:  # a modifier's prediction is of another picture
                on_denoised(Predicted(args, answers))
            return answers

        with modifiers.watched() as modifying, swapped(cls.sampling, cls.predictor, report):
            yield

    @staticmethod
    def bookmark() -> Callable[[], None]:
        return generators.bookmark(torch.device("cpu"), modifiers.own_generators())

    def receive(self, denoised: Any) -> bool:
        # Later predictions in a call are ours, or those of a script such as self-attention guidance.
        if hasattr(self, "output") or not isinstance(denoised, Predicted):
            return False
        self.network, *prompts, self.x, self.sigma, self.options = denoised.arguments
        self.parts, negative = prompts if len(prompts) == 2 else prompts[0]
        if len(self.x) != len(self.rows):
            raise Refused("PRSS cannot judge this job: its sampler splits the batch. Use a batch size of 1.")
        self.mean = denoised.answers[0]
        owners = [image for image, rows in enumerate(self.rows) for _ in rows]
        # At CFG scale 1 the negative prompt's answer is zeros.
        self.output = torch.cat([self.mean[owners], self.mean if negative is None else denoised.answers[1]])
        return True

    def _own_rows(self, image: int) -> Sequence[int]:
        return self.rows[image] if len(self.rows[image]) == 1 else []

    def overwrite(self, image: int, predictions: Tensor) -> None:
        weights = predictions.new_tensor([part.get("strength", 1.0) for part in self.parts])
        # In a batch, the host drops the parts that not every image has.
        if len(weights) <= len(predictions):
            self.mean[image] = torch.tensordot(weights / weights.sum(), predictions[: len(weights)], 1)
        else:  # a script has added parts of its own
            self.mean[image] = predictions.mean(0)
        super().overwrite(image, self.mean[image].expand_as(predictions))

    def predict(self, image: int, conditions: Sequence[Condition]) -> Tensor:
        rows, texts = [image] * len(conditions), _text_inputs(conditions, self.x.device)
        inputs = {
            name: type(held)(texts[name] if name in texts else held.cond[rows])
            for name, held in self.parts[0]["model_conds"].items()
        }
        part = {**self.parts[0], "model_conds": inputs, "strength": 1.0}
        sigma = self.sigma.expand(len(self.x))[rows]
        return self.sampling.calc_cond_uncond_batch(self.network, [part], None, self.x[rows], sigma, self.options)[0]

    def latent(self, image: int) -> Tensor:
        return self.x[image]

    @cached_property
    def is_plain(self) -> bool:
        unet = shared.sd_model.forge_objects.unet
        options = {**self.options, **self.options.get("transformer_options", {})}
        patches = [value for name, value in options.items() if name not in HARMLESS_OPTIONS]
        is_controlled = unet.controlnet_linked_list or unet.extra_concat_condition is not None
        return not (
            any(torch.is_tensor(patch) or patch for patch in patches)
            or is_controlled
            or overrides.are_on(unet.model.diffusion_model)
        )

    @property
    def scale(self) -> float:
        p = self.denoiser.p
        return float(p.hr_cfg if p.is_hr_pass else self.denoiser.sampler.sampler_extra_args["cond_scale"])

    def guided(self, returned: Tensor, image: int) -> Tensor:
        """DDIM and its like are handed the noise, and the others the clean latent."""
        if self.denoiser.classic_ddim_eps_estimation:
            return self.x[image] - self.sigma[image] * returned[image]
        return returned[image]

    def adjust(self, returned: Tensor, image: int, change: Tensor) -> None:
        is_noise = self.denoiser.classic_ddim_eps_estimation
        super().adjust(returned, image, -change / self.sigma[image] if is_noise else change)
