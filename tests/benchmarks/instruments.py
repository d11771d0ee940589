"""Runs inside the WebUI: the schedule of the authors' code, as a baseline, and random full-size weights."""

import gradio as gr
import torch
from modules import devices, script_callbacks, scripts, shared

pending = {"extra_rows_each_step": False}


@torch.no_grad()
def two_rows(text, x):
    model = shared.sd_model
    context = torch.cat([model.get_learned_conditioning([text]), model.cond_stage_model_empty_prompt])
    rows, timesteps = x.to(context.device).expand(2, -1, -1, -1), torch.full([2], 999.0, device=context.device)
    return model.apply_model(rows, timesteps, {"c_crossattn": [context]})


class AuthorsSchedule(scripts.Script):
    """Spends what their code spends: 2 rows to detect, 2 for each candidate, 4 for each step."""

    def title(self):
        return "authors"

    def show(self, is_img2img):
        return scripts.AlwaysVisible

    def ui(self, is_img2img):
        return [gr.State(None)]

    def process_before_every_sampling(self, p, orders, x, **_):
        pending["extra_rows_each_step"] = bool(orders)
        if orders:
            two_rows(p.prompt, x)
            for candidate in orders["candidates"]:
                two_rows(candidate, x)


def _on_denoiser(params):
    if pending["extra_rows_each_step"]:
        shared.sd_model.apply_model(params.x, params.sigma, {"c_crossattn": [params.text_cond.expand(2, -1, -1)]})


def _add_routes(_, app):
    @app.post("/instruments/check-in-turn")
    def check_in_turn(body: dict):
        with devices.autocast():
            return [float(two_rows(prompt, torch.randn(1, 4, 16, 16)).diff(dim=0).norm()) for prompt in body["prompts"]]

    @app.post("/instruments/randomise")
    def randomise():
        with torch.no_grad():
            for weight in shared.sd_model.parameters():
                weight.normal_(0, weight[0].numel() ** -0.5) if weight.ndim > 1 else weight.uniform_(0.1, 0.3)


script_callbacks.on_cfg_denoiser(_on_denoiser)
script_callbacks.on_app_started(_add_routes)
