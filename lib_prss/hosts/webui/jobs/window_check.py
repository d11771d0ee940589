"""Checks each window of a divided frame as a picture in its own right."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ....engine.guard import Guard
from ....errors import Cancelled
from ....mitigate.softening import soften
from ....model.batching import Predictor
from ....model.latents import resized
from ....model.probe import prefetch
from ....verify.checks import Check, Picture, check_recall, check_traces
from ....verify.recall import Recall, agreement
from ..neighbours.layout import Layout, Window

# In latent cells. Anything narrower is all edge.
NARROWEST = 4


@contextmanager
def checking_windows(guard: Guard, layout: Layout) -> Iterator[None]:
    """Such a job keeps its guidance: the neighbour's hooks can place only the rows that the host itself makes."""
    name, method = guard.options.method, guard.method
    if layout.is_divided:
        levers = tuple(lever for lever in method.levers if lever is not soften)
        method = replace(method, levers=levers, safe_guidance=None, unsafe_guidance=None)
        guard.methods[name] = replace(method, checks=(*method.checks, WindowCheck(guard, layout)))
    try:
        yield
    finally:
        guard.methods[name] = method


@dataclass(frozen=True)
class WindowCheck:
    guard: Guard
    layout: Layout

    def __call__(self, recall: Recall, pictures: Sequence[Picture]) -> list[Check | None]:
        """For each picture, the check that came nearest to failing."""
        windows = [w for w in self.layout.windows() if min(w.cut(pictures[0].latent).shape[-2:]) >= NARROWEST]
        checks = [self._apart] if self.layout.tile else [self._apart, self._in_place]
        try:
            found = [[c for check in checks for c in check(recall, picture, windows)] for picture in pictures]
        except Cancelled:  # while calibrating for a window's size
            found = [[Check("recall", math.nan, recall.threshold)] for _ in pictures]
        return [max(own, key=lambda c: (c.failed, c.score - c.threshold), default=None) for own in found]

    def _recall_at(self, whole: Recall, shape: Sequence[int], windows: int) -> Recall:
        """The windows share the allowance of false alarms. A draft keeps its margin."""
        predictor = whole.predictor
        if tuple(shape) != tuple(whole.shape):
            predictor = Predictor(predictor.model.for_shape(shape))
            predictor.encoded = whole.predictor.encoded
        margin = whole.threshold - self.guard.recall(whole.predictor, whole.shape).threshold
        own = self.guard.recall(predictor, shape, windows)
        return replace(own, threshold=own.threshold + margin)

    def _apart(self, whole: Recall, picture: Picture, windows: Sequence[Window]) -> Iterator[Check]:
        for window in windows:
            window.prepare()
            part = replace(picture, latent=window.cut(picture.latent))
            recall = self._recall_at(whole, part.latent.shape, len(windows))
            yield from filter(None, [*check_recall(recall, [part]), *check_traces(recall, [part])])

    def _in_place(self, whole: Recall, picture: Picture, windows: Sequence[Window]) -> Iterator[Check]:
        """With the whole frame in view, the U-Net may fill a window with that part of a picture of the frame's size."""
        recall = self._recall_at(whole, whole.shape, max(1, len(windows)))
        probe = recall.probe(picture.latent, recall.sigma)
        prefetch((probe, text) for text in picture.texts)
        latent = resized(picture.latent.to(probe.latent), recall.shape)
        for window in windows:
            if min(window.cut(latent).shape[-2:]) >= NARROWEST:
                score = max(agreement(window.cut(latent), window.cut(clean)) for clean in probe.clean.values())
                yield Check("recall", score, recall.threshold)
