"""Runs inside a host, real or stand-in, to count its work and inject faults. Tests call these functions by name."""

import gc
import inspect
import json
import sys
from pathlib import Path

import torch
from modules import processing, script_callbacks, scripts, sd_samplers, shared
from PIL import Image

watch = {"rows": 0, "calls": 0, "faults": 0, "fault": None, "at": 0, "previews": [], "hook": None}
KEPT = {"process_images_inner": processing.process_images_inner, "create_sampler": sd_samplers.create_sampler}


def _before_unet(_, args):
    watch["calls"] += 1
    if watch["previews"] is not None and shared.state.current_latent is not None:
        watch["previews"].append(shared.state.current_latent.float().tolist())
    fault = watch["fault"] if watch["calls"] >= watch["at"] else None
    if fault == "crash":
        raise RuntimeError("injected crash")
    if fault == "small-memory" and watch["faults"] < 1 < len(args[0]) and watch["calls"] > 1:
        watch["faults"] += 1
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")
    if fault in ("interrupted", "skipped") and watch["calls"] == watch["at"]:
        setattr(shared.state, fault, True)
    watch["rows"] += len(args[0])
    return (args[0] * torch.nan, *args[1:]) if fault == "nan" and watch["calls"] == watch["at"] else None


def _note_first_step(denoiser, args, returned):
    if denoiser.step == 1:
        watch["first_step"] = {"x": args[0].tolist(), "level": args[1].tolist(), "returned": returned.tolist()}


def _follow_denoiser(params):
    """Our hook goes on last, so that it sees what PRSS returns."""
    if watch["hook"] and params.denoiser.step == 0 and not watch.get("follower"):
        watch["follower"] = params.denoiser.register_forward_hook(_note_first_step)


def _unet(model):
    return (model.forge_objects.unet.model if hasattr(model, "forge_objects") else model.model).diffusion_model


def _hook_unet(model):
    watch["hook"] = _unet(model).register_forward_pre_hook(_before_unet)


def _angle(timesteps):
    """A noisy input is `cos * clean + sin * noise`, and a velocity is `cos * noise - sin * clean`."""
    angles = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0).sqrt().acos()
    below = timesteps.long().clamp(0, 998)
    return angles[below].lerp(angles[below + 1], timesteps.float() - below)[:, None, None, None]


def _as_noise(_unet, args, _kwargs, velocity):
    """Makes the testbed an eps model that draws the same pictures."""
    angle = _angle(args[1])
    return angle.cos() * velocity + angle.sin() * args[0]


def _in_one_step(unet, args, kwargs, velocity):
    """Makes it a perfectly distilled model: every call samples to the end, and so answers with a sharp picture."""
    (first, timesteps), x = args[:2], args[0]
    angle = start = _angle(timesteps)
    for share in (0.8, 0.6, 0.4, 0.2):
        turn = angle - (angle := _angle(share * timesteps))
        x = turn.cos() * x - turn.sin() * velocity
        velocity = unet.forward(x, share * timesteps, *args[2:], **kwargs)
    return (start.cos() * first - (angle.cos() * x - angle.sin() * velocity)) / start.sin()


REWIRED = {"exact-eps": _as_noise, "few-step": _in_one_step}


def _follow_checkpoint(model):
    """A change of checkpoint builds a new U-Net."""
    if rewiring := watch.pop("rewiring", None):
        rewiring.remove()
    if rewire := REWIRED.get(model.sd_checkpoint_info.model_name):
        watch["rewiring"] = _unet(model).register_forward_hook(rewire, with_kwargs=True)
    if watch["hook"]:
        watch["hook"].remove()
        _hook_unet(model)


def load_checkpoint():
    from modules import sd_models

    if hasattr(sd_models, "forge_model_reload"):
        from modules_forge import main_entry

        main_entry.refresh_model_loading_parameters()
        sd_models.forge_model_reload()
    return shared.sd_model.sd_checkpoint_info.name


def arm(fault=None, at=1, previews=False):
    """Starts counting U-Net rows. The fault strikes at the U-Net's call number `at`."""
    disarm()
    _hook_unet(shared.sd_model)
    watch.update(rows=0, faults=0, calls=0, fault=fault, at=at, previews=[] if previews else None)


def disarm():
    if watch["hook"]:
        watch["hook"].remove()
        watch["hook"] = None
    if follower := watch.pop("follower", None):
        follower.remove()
    return {key: watch.get(key) for key in ("rows", "calls", "faults", "previews", "first_step")}


def configure(**settings):
    """Changes settings as the Settings page does, and returns their former values."""
    former = {name: getattr(shared.opts, name) for name in settings}
    for name, value in settings.items():
        shared.opts.set(name, value)
    return former


def leftovers():
    """What a finished job must not leave behind."""
    sys.modules["lib_prss.hosts.webui.services"]._memories.cache_clear()  # they are bounded, and kept on purpose
    gc.collect()
    everything = gc.get_objects()
    modules = [item for item in everything if issubclass(type(item), torch.nn.Module)]
    return {
        # reForge blanks the attributes of a model that it has dropped.
        "hooks": sum(len(module._forward_hooks or ()) + len(module._forward_pre_hooks or ()) for module in modules),
        "jobs": sum(type(item).__name__ in ("Job", "SamplingPass", "ImageRecord", "Probe") for item in everything),
        "tensors": sum(type(item) is torch.Tensor for item in everything),
        "patched": any(
            "lib_prss" in function.__module__
            for function in (processing.process_images_inner, sd_samplers.create_sampler)
        ),
    }


def count_unet_moves():
    """How often `--medvram` has moved the U-Net since the last call."""
    network, count = shared.sd_model.model, watch.pop("moves", 0)

    def move(*args):
        watch["moves"] = watch.get("moves", 0) + 1
        return type(network).to(network, *args)

    network.to = move
    return count


def imported(module):
    return module in sys.modules


def add_style(style, prompt):
    from modules import styles

    shared.prompt_styles.styles[style] = styles.PromptStyle(style, prompt, "")


def next_tiling():
    return sys.modules["hypertile"].RNG_INSTANCE.random()


def swap_flow_schedule():
    """Gives a fork's checkpoint the fork's own flow schedule, as Flux and SD3 have, or takes it away again."""
    network = shared.sd_model.forge_objects_original.unet.model
    if "backend" in sys.modules:
        from backend.modules.k_prediction import PredictionFlux

        is_neo = "model_config" in inspect.signature(PredictionFlux).parameters
        name, flow = "predictor", PredictionFlux(network.config) if is_neo else PredictionFlux()
    else:
        from ldm_patched.modules.model_base import ModelType, model_sampling

        name, flow = "model_sampling", model_sampling(network.model_config, ModelType.FLOW)
    former = watch.pop("schedule", None)
    if former is None:
        watch["schedule"] = getattr(network, name)
    setattr(network, name, former or flow)


def _control_network(build):
    """A ControlNet of the testbed's shape. Its weights are random, and small enough to leave the picture standing."""
    config = Path(shared.sd_model.sd_checkpoint_info.filename).with_suffix(".yaml")
    shape = json.loads(config.read_text())["model"]["params"]["unet_config"]["params"]
    network = build({key: value for key, value in shape.items() if key not in ("image_size", "out_channels")})
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data = 0.03 * torch.randn(weight.shape, generator=generator)
    return network


def _extensions_control_model(*_):
    from scripts.cldm import PlugableControlModel
    from scripts.controlnet_model_guess import ControlModel, ControlModelType

    network = _control_network(lambda shape: PlugableControlModel({**shape, "hint_channels": 3, "use_fp16": False}))
    return ControlModel(network, ControlModelType.ControlNet)


def _forks_control_model(_):
    from modules_forge import supported_controlnet as fork

    def build(shape):
        depths = {"transformer_depth": [0, 1, 1], "transformer_depth_middle": 1, "num_res_blocks": [1, 1, 1]}
        return cldm.ControlNet(**shape | depths, hint_channels=3)

    cldm = sys.modules.get("backend.nn.cnets.cldm") or sys.modules["ldm_patched.controlnet.cldm"]
    control = fork.ControlNet(_control_network(build), load_device=shared.sd_model.forge_objects.unet.load_device)
    return fork.ControlNetPatcher(control)


def stand_in_for_weights():
    """Gives ADetailer a detector that finds the whole frame, and ControlNet a model. Neither can be downloaded."""
    from PIL import Image

    def detect(_model, image, **_):
        found = [[0, 0, *image.size]], [Image.new("L", image.size, 255)], [1.0], image
        return sys.modules["adetailer.common"].PredictOutput(*found)

    for data in scripts.scripts_data:
        if Path(data.path).name == "!adetailer.py":
            data.module.ultralytics_predict = detect
        elif Path(data.path).name == "controlnet.py":
            data.script_class.build_control_model = staticmethod(_extensions_control_model)
            data.module.try_load_supported_control_model = _forks_control_model
            if hasattr(data.module.global_state, "controlnet_filename_dict"):  # the forks' names end in a hash
                data.module.global_state.get_controlnet_filename = str


def install(url, folder):
    from modules import ui_extensions

    ui_extensions.install_extension_from_url(folder, url)


def reload_ui():
    shared.state.request_restart()


class OtherExtension(scripts.Script):
    """Does what wildcard extensions and ADetailer do."""

    def title(self):
        return "other"

    def show(self, is_img2img):
        return scripts.AlwaysVisible

    def ui(self, is_img2img):
        import gradio as gr

        return [gr.State(None)]

    def process(self, p, orders):
        if orders and "prompts" in orders:
            p.all_prompts = orders["prompts"]

    def process_batch(self, p, orders, **_):
        self.process(p, orders)  # again, after Dynamic Prompts
        if orders and orders.get("own_sample"):
            p.sample = lambda *_, **__: torch.zeros(p.batch_size, 4, p.height // 8, p.width // 8)
        if orders and "late_prompts" in orders:
            p.prompts[:] = orders["late_prompts"]

    def process_before_every_sampling(self, p, orders, **_):
        if orders and orders.get("patch_unet"):  # as FreeU and its like do on the forks
            unet = p.sd_model.forge_objects.unet = p.sd_model.forge_objects.unet.clone()
            unet.set_model_output_block_patch(lambda hidden, skip, _: (hidden * 1.1, skip))
        if orders and orders.get("bypass_denoiser"):
            p.sampler.model_wrap_cfg.forward = lambda x, *_, **__: x / 20

    def before_process_batch(self, p, orders, **_):
        if orders and "step_round" in orders:  # as a script does that has kept the host's function, and puts it back
            module = {"process_images_inner": processing, "create_sampler": sd_samplers}[orders["step_round"]]
            setattr(module, orders["step_round"], KEPT[orders["step_round"]])

    def postprocess_image_after_composite(self, p, result, orders):
        if orders and "paste" in orders and p.batch_index == 0:  # as a face swap or a stamp does
            result.image = Image.open(orders["paste"]).convert("RGB")

    def postprocess_image(self, p, result, orders):
        if orders and "own_sampler" in orders:  # it draws with a sampler that the guard has never seen
            sampler = KEPT["create_sampler"]("Euler", p.sd_model)
            noise = p.rng.next()
            latents = sampler.sample(p, noise, p.c, p.uc, image_conditioning=p.txt2img_image_conditioning(noise))
            result.image = sys.modules["modules.sd_samplers_common"].sample_to_image(latents, approximation=0)
        if orders and "inner_prompt" in orders:
            inner = processing.StableDiffusionProcessingImg2Img(
                init_images=[result.image],
                prompt=orders["inner_prompt"],
                denoising_strength=1.0,
                seed=1,
                steps=p.steps,
                width=p.width,
                height=p.height,
                sampler_name="Euler",
                do_not_save_samples=True,
            )
            inner.scripts, inner.script_args = scripts.ScriptRunner(), [0]  # ADetailer leaves ours out too
            result.image = processing.process_images(inner).images[0]


def _add_route(_, app):
    # After a job, the host puts back only those overridden settings that had been stored.
    for name, option in shared.opts.data_labels.items():
        if not option.do_not_save:
            shared.opts.data.setdefault(name, option.default)

    @app.post("/harness/{name}")
    def call(name: str, arguments: dict):
        return globals()[name](**arguments)


script_callbacks.on_app_started(_add_route)
script_callbacks.on_cfg_denoiser(_follow_denoiser)
if hasattr(script_callbacks, "on_model_loaded"):  # the stand-in has one checkpoint
    script_callbacks.on_model_loaded(_follow_checkpoint)
if "ldm_patched" in sys.modules and not gc.get_freeze_count():
    gc.freeze()  # reForge walks every object several times for each change of checkpoint
