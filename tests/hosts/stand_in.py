"""A slim host with the WebUI's names and order of events, on diffusers. It has txt2img and two samplers.

Like the real one, it swallows what scripts and callbacks raise.
"""

import importlib
import json
import re
import runpy
import sys
from contextlib import nullcontext, suppress
from itertools import pairwise
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import torch

from lib_prss.bench.testbed import WEIGHTS

from .base import Host, Result
from .real import REPOSITORY


class Interrupted(BaseException):
    pass


class Options(SimpleNamespace):
    def add_option(self, name, info):
        setattr(self, name, info.default)

    def get_default(self, name):
        return None

    def set(self, name, value):
        setattr(self, name, value)


class OptionInfo:
    def __init__(self, default, *_):
        self.default = default

    def info(self, _):
        return self


class Script:
    def process_before_every_sampling(self, *args):
        pass

    def __getattr__(self, hook):
        return lambda *args, **kwargs: None


def split_on_and(prompts):
    parts = [
        re.fullmatch(r"(.*?)(?:\s*:([\d.]+))?\s*", part, re.S).groups("1") for part in re.split(r"\bAND\b", prompts[0])
    ]
    return [[(i, float(weight)) for i, (_, weight) in enumerate(parts)]], [text for text, _ in parts], None


class Checkpoint:
    parameterization = "v"

    def __init__(self, diffusers_model):
        self.encode, unet = diffusers_model.encode, diffusers_model.pipeline.unet
        self.model = SimpleNamespace(diffusion_model=unet)
        self.alphas_cumprod = diffusers_model.pipeline.scheduler.alphas_cumprod
        self.log_sigmas = diffusers_model.sigmas.float().log()
        self.sd_checkpoint_info = SimpleNamespace(filename=WEIGHTS / "model_index.json", sha256="testbed")

    def get_learned_conditioning(self, texts):
        return torch.stack([condition["crossattn"] for condition in self.encode(texts)])

    def apply_model(self, x, timesteps, cond):
        return self.model.diffusion_model(x, timesteps, cond["c_crossattn"][0]).sample


class CompVisVDenoiser:
    def __init__(self, model):
        self.model = model

    def __call__(self, x, sigma, cond):
        timesteps = (sigma.log()[:, None] - self.model.log_sigmas.to(sigma)).abs().argmin(1)
        level = sigma[:, None, None, None]
        shrink = (level**2 + 1) ** -0.5
        return shrink * (shrink * x - level * self.model.apply_model(shrink * x, timesteps, cond))


class Denoiser(torch.nn.Module):
    nmask, padded_cond_uncond, padded_cond_uncond_v0, cond_scale_miltiplier = None, False, False, 1.0

    def __init__(self, host, sampler):
        super().__init__()
        self.host, self.sampler, self.step = host, sampler, 0
        self.inner_model = CompVisVDenoiser(host.shared.sd_model)

    def forward(self, x, sigma, cond, uncond, cond_scale):
        state = self.host.shared.state
        if state.interrupted or state.skipped:
            raise Interrupted
        parts = [(image, part) for image, parts in enumerate(cond.batch) for part in parts]
        owners = [image for image, _ in parts]
        rows = torch.cat([x[owners], x])
        params = SimpleNamespace(
            x=rows,
            sigma=sigma.to(x).expand(len(rows)),
            image_cond=x.new_zeros(len(rows), 5, 1, 1),
            denoiser=self,
            text_cond=torch.stack([part.schedules[0].cond for _, part in parts]),
            text_uncond=torch.stack([schedule[0].cond for schedule in uncond]),
        )
        self.host.fire("cfg_denoiser", params)
        output = self.inner_model(
            rows, params.sigma, {"c_crossattn": [torch.cat([params.text_cond, params.text_uncond])]}
        )
        self.host.fire("cfg_denoised", SimpleNamespace(x=output, inner_model=self.inner_model))
        negative = output[len(parts) :]
        guided = negative.clone()
        for row, (image, part) in enumerate(parts):
            guided[image] += part.weight * cond_scale * (output[row] - negative[image])
        first_rows = [owners.index(image) for image in range(len(x))]
        self.sampler.last_latent = output[first_rows]
        self.host.sd_samplers_common.store_latent(self.sampler.last_latent)
        self.step += 1
        return guided


class Sampler:
    sample_img2img = None

    def __init__(self, name, host):
        self.ancestral, self.host, self.model_wrap_cfg = name == "Euler a", host, Denoiser(host, self)

    def sample(self, p, x, cond, uncond):
        levels = self.host.shared.sd_model.log_sigmas[torch.linspace(999, 0, p.steps).round().long()].exp()
        self.sampler_extra_args = {"cond": cond, "uncond": uncond, "cond_scale": p.cfg_scale}
        self.last_latent, self.model_wrap_cfg.step, x = x, 0, x * levels[0]
        try:
            for sigma, following in pairwise([*levels, torch.tensor(0.0)]):
                down = following**2 / sigma if self.ancestral else following
                x = torch.lerp(self.model_wrap_cfg(x, sigma, **self.sampler_extra_args), x, down / sigma)
                x = x + p.next_noise() * (following**2 - down**2).sqrt() if self.ancestral else x
        except Interrupted:
            return self.last_latent
        return x


class Processing:
    negative_prompt, batch_size, n_iter, cfg_scale = "", 1, 1, 7.0
    scripts, all_seeds, batch_index = None, None, 0
    is_hr_pass, tiling, extra_network_data, script_args = False, False, None, (0,)

    def __init__(self, host, payload):
        vars(self).update(payload, host=host, extra_generation_params={}, comment=lambda _: None)

    def next_noise(self):
        noises = [torch.randn(4, self.height // 8, self.width // 8, generator=g) for g in self.rng.generators]
        return torch.stack(noises).to(self.host.devices.device)

    def sample(self):
        encode = self.host.shared.sd_model.get_learned_conditioning

        def parts(prompt):
            (weights,), texts, _ = split_on_and([prompt])
            schedules = [[SimpleNamespace(end_at_step=self.steps, cond=encode([text])[0])] for text in texts]
            return [SimpleNamespace(weight=weight, schedules=schedules[i]) for i, weight in weights]

        self.sampler = self.host.sd_samplers.create_sampler(self.sampler_name, self.host)
        self.host.run_scripts("process_before_every_sampling", self)
        cond = SimpleNamespace(batch=[parts(prompt) for prompt in self.prompts])
        uncond = [[SimpleNamespace(cond=encode([text])[0])] for text in self.negative_prompts]
        return self.sampler.sample(self, self.next_noise(), cond, uncond)


class StandInHost(Host):
    def __init__(self, diffusers_model, data):
        self.decode, self.data, self.callbacks = diffusers_model.decode, data, {}
        events = (
            "ui_settings",
            "cfg_denoiser",
            "cfg_denoised",
            "script_unloaded",
            "app_started",
            "ui_tabs",
            "before_ui",
            "before_image_saved",
        )
        names = {
            "shared": {
                "sd_model": Checkpoint(diffusers_model),
                "opts": Options(batch_cond_uncond=True),
                "OptionInfo": OptionInfo,
                "hide_dirs": {},
                "state": SimpleNamespace(current_latent=None, job_count=1),
                "cmd_opts": SimpleNamespace(),
                "loaded_hypernetworks": [],
            },
            "processing": {
                "process_images_inner": self._main_loop,
                "txt2img_image_conditioning": lambda _, x, *__: x.new_zeros(1, 5, 1, 1),
            },
            "script_callbacks": {
                **{f"on_{event}": self.callbacks.setdefault(event, []).append for event in events},
                "callback_map": {f"callbacks_{event}": self.callbacks[event] for event in events},
                "add_callback": lambda callbacks, function, **_: callbacks.append(function),
            },
            "prompt_parser": {"get_multicond_prompt_list": split_on_and, "SdConditioning": lambda texts, **_: texts},
            "sd_hijack": {
                "model_hijack": SimpleNamespace(
                    embedding_db=SimpleNamespace(word_embeddings={}),
                    extra_generation_params={},
                    get_prompt_lengths=lambda text: (diffusers_model.count_tokens(text), 75),
                )
            },
            "devices": {"device": torch.device("cpu"), "autocast": nullcontext, "dtype_unet": torch.float32},
            "lowvram": {"module_in_gpu": None},
            "extra_networks": {"parse_prompt": lambda text: (text, {})},
            "progress": {"current_task": None},
            "paths": {"data_path": data},
            "scripts": {"Script": Script},
            "sd_models": {"reload_model_weights": None},
            "sd_samplers": {"create_sampler": Sampler},
            "sd_samplers_common": {
                "InterruptedException": Interrupted,
                "store_latent": lambda latent: setattr(self.shared.state, "current_latent", latent),
            },
            "sd_samplers_cfg_denoiser": {},
            "sd_samplers_timesteps": {"CFGDenoiserTimesteps": type(None)},
        }
        # The page is not drawn here, so whatever else is imported may be hollow.
        package = MagicMock()
        sys.modules.update({"modules": package, "gradio": MagicMock(), "modules.ui_components": MagicMock()})
        for name, members in names.items():
            module = sys.modules[f"modules.{name}"] = ModuleType(name)
            vars(module).update(members)
            setattr(package, name, module)
            setattr(self, name, module)
        self.harness = importlib.import_module("tests.hosts.harness")
        self.installed = {
            "other": self.harness.OtherExtension(),
            "PRSS": runpy.run_path(REPOSITORY / "scripts/prss.py")["PrssScript"](),
        }
        self.fire("ui_settings")

    def call(self, name, **arguments):
        return getattr(self.harness, name)(**arguments)

    def fire(self, event, *args):
        for callback in self.callbacks[event]:
            with suppress(Exception):
                callback(*args)

    def run_scripts(self, hook, p, *args):
        for title, script in self.installed.items():
            with suppress(Exception):
                getattr(script, hook)(p, *args, *p.alwayson_scripts.get(title, {"args": [False]})["args"])

    def submit(self, payload):
        vars(self.shared.state).update(interrupted=False, skipped=False, stopping_generation=False, current_latent=None)
        p = Processing(self, payload)
        self.run_scripts("before_process", p)
        try:
            result = self.processing.process_images_inner(p)
        except Exception as error:
            return Result(vars(error).get("status_code", 500), str(error))
        return Result(200, "", vars(result).pop("images"), vars(result))

    @torch.no_grad()
    def _main_loop(self, p):
        count, state = p.batch_size * p.n_iter, self.shared.state
        p.all_prompts, p.all_seeds = [p.prompt] * count, list(range(p.seed, p.seed + count))
        p.all_negative_prompts, p.all_subseeds = [p.negative_prompt] * count, [0] * count
        self.run_scripts("process", p)
        images, infotexts = [], []
        (self.data / "outputs").mkdir(exist_ok=True)
        for p.iteration in range(p.n_iter):  # noqa: B020
            state.skipped = False
            if state.interrupted:
                break
            for name in ("prompts", "negative_prompts", "seeds", "subseeds"):
                setattr(p, name, getattr(p, f"all_{name}")[p.iteration * p.batch_size :][: p.batch_size])
            p.rng = SimpleNamespace(generators=[torch.Generator().manual_seed(seed) for seed in p.seeds])
            self.run_scripts("before_process_batch", p)
            self.run_scripts("process_batch", p)
            batch = SimpleNamespace(images=[self.decode(latent) for latent in p.sample()])
            self.run_scripts("postprocess_batch_list", p, batch)
            for index, image in enumerate(batch.images):
                place = {"p": p, "index": index, "all_seeds": p.seeds, "use_main_prompt": False}
                values = {
                    key: value(**place) if callable(value) else value
                    for key, value in p.extra_generation_params.items()
                }
                entries = [f"{key}: {json.dumps(value)}" for key, value in values.items() if value is not None]
                infotexts.append(f"{p.prompts[index]}\n{', '.join([f'Seed: {p.seeds[index]}', *entries])}")
                images.append(image)
                image.save(self.data / f"outputs/{len(images)}.png")
        lists = {name: value for name, value in vars(p).items() if name.startswith("all_")}
        return SimpleNamespace(images=images, infotexts=infotexts, index_of_first_image=0, **lists)
