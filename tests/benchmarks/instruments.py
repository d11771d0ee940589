"""Runs inside the WebUI: a plain check of each prompt in turn, as a baseline, and random full-size weights."""

import torch
from modules import devices, script_callbacks, shared


@torch.no_grad()
def two_rows(text, x):
    model = shared.sd_model
    context = torch.cat([model.get_learned_conditioning([text]), model.cond_stage_model_empty_prompt])
    rows, timesteps = x.to(context.device).expand(2, -1, -1, -1), torch.full([2], 999.0, device=context.device)
    return model.apply_model(rows, timesteps, {"c_crossattn": [context]})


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


script_callbacks.on_app_started(_add_routes)
