"""DINOv2's forward pass, over its published weights.

The WebUI's transformers predates the model. Plain functions also draw no random numbers, and escape the patches that
the WebUI puts on torch's layer classes.
"""

import hashlib
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

GRID = 16
HEAD_WIDTH, EPSILON = 64, 1e-6
# Later blocks tell what a patch shows; these still tell how it looks.
BLOCKS = 8
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _is_used(name: str) -> bool:
    return not name.startswith("encoder.layer.") or int(name.split(".")[2]) < BLOCKS


class Dinov2:
    def __init__(self, file: Path, device: str) -> None:
        with safe_open(file, "pt") as stored:
            names = [name for name in stored.keys() if _is_used(name)]  # noqa: SIM118
            weights = {name: stored.get_tensor(name).to(torch.float32, copy=True) for name in names}
        digest = hashlib.sha256()
        for name in sorted(weights):
            digest.update(weights[name].flatten()[:64].numpy().tobytes())
        self.fingerprint, self.device = digest.hexdigest(), device
        self.patch = weights["embeddings.patch_embeddings.projection.weight"].shape[-1]
        places = weights.pop("embeddings.position_embeddings")[0]
        trained_grid = places[1:].T.unflatten(1, (round(len(places) ** 0.5), -1))
        weights["places"] = functional.interpolate(trained_grid[None], GRID, mode="bicubic")[0].flatten(1).T
        weights["first"] = weights["embeddings.cls_token"][0] + places[:1]
        self.weights = {name: weight.to(device) for name, weight in weights.items()}

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _linear(self, name: str, tokens: Tensor) -> Tensor:
        return functional.linear(tokens, *self._pair(name))

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], *self._pair(name), EPSILON)

    def _block(self, name: str, tokens: Tensor) -> Tensor:
        normed = self._norm(f"{name}.norm1", tokens)
        query, key, value = (
            self._linear(f"{name}.attention.attention.{part}", normed).unflatten(1, (-1, HEAD_WIDTH)).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query[None], key[None], value[None])[0]
        attended = self._linear(f"{name}.attention.output.dense", attended.transpose(0, 1).flatten(1))
        tokens = tokens + self.weights[f"{name}.layer_scale1.lambda1"] * attended
        hidden = functional.gelu(self._linear(f"{name}.mlp.fc1", self._norm(f"{name}.norm2", tokens)))
        return tokens + self.weights[f"{name}.layer_scale2.lambda1"] * self._linear(f"{name}.mlp.fc2", hidden)

    def patches(self, pixels: Tensor) -> Tensor:
        """A vector for each patch, by rows. `pixels` has GRID patches a side, with channels last, from 0 to 1."""
        pixels = ((pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(DEVIATION)).to(self.device)
        patches = pixels.unfold(0, self.patch, self.patch).unfold(1, self.patch, self.patch).reshape(GRID**2, -1)
        weight, bias = self._pair("embeddings.patch_embeddings.projection")
        tokens = functional.linear(patches, weight.flatten(1), bias) + self.weights["places"]
        tokens = torch.cat([self.weights["first"], tokens])
        for block in range(BLOCKS):
            tokens = self._block(f"encoder.layer.{block}", tokens)
        return self._norm("layernorm", tokens[1:]).cpu()
