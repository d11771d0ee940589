"""Seconds for the audit, the overfit report and `compare` through each interface, at a usual size and ten times it."""

from functools import partial

from playwright.sync_api import expect

from lib_prss.audit.request import COMPARE_ROUTE, OVERFIT_ROUTE, ROUTE
from lib_prss.bench.testbed import LORAS
from lib_prss.bench.testbed.captions import ordinary_prompts
from lib_prss.bench.testbed.duplicates import ALBUM_CAPTION, DUPLICATES
from lib_prss.download import model_folder
from lib_prss.verify.references import DEFAULT_MODEL
from tests.folders import EPOCHS
from tests.hosts.base import as_base64
from tests.webui.browser import open_page
from tests.webui.test_audit import SIZE, Tab

from .interfaces import command
from .rig import seconds


def _write_pictures(folder, count, turn):
    """All differ. Returns them as a request has them."""
    folder.mkdir()
    sent = []
    for number in range(count):
        picture = DUPLICATES[number % len(DUPLICATES)].picture.rotate(turn + number).resize((512, 512))
        picture.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(ALBUM_CAPTION)
        sent.append({"image": as_base64(picture)})
    return sent


def _in_tab(host, survey, until, **fields):
    with open_page(host.address) as page:
        tab = Tab(page, survey)
        expect.set_options(timeout=1_200_000)
        for name, value in fields.items():
            tab.part(name, ":is(input, textarea)").fill(str(value))
        return seconds(partial(tab.audit, until))


def _by_api(host, route, body):
    return seconds(lambda: host.post(route, body).raise_for_status())


def _audit(host, scale):
    prompts, folder = [text for text, _ in ordinary_prompts(200 * scale, scale)], host.data / f"prompts{scale}"
    folder.mkdir()
    (folder / "list.txt").write_text("\n".join(prompts))
    yield f"Audit of {len(prompts):,} prompts"
    yield _by_api(host, ROUTE, {"prompts": prompts, **SIZE})
    yield _in_tab(host, "audit", "flagged as", folder=folder)
    yield seconds(partial(command, host, "audit", folder, "--model=testbed"))


def _overfit(host, scale):
    sent = _write_pictures(folder := host.data / f"set{scale}", 12 * scale, 90)
    yield f"Overfit report: {len(sent)} pictures, 2 epochs, 3 weights"
    pictures = [{**picture, "prompt": ALBUM_CAPTION} for picture in sent]
    yield _by_api(host, OVERFIT_ROUTE, {"pictures": pictures, "loras": EPOCHS, **SIZE})
    yield _in_tab(host, "overfit", "by some epoch", folder=folder, loras=",".join(EPOCHS))
    files = (LORAS / f"{name}.safetensors" for name in EPOCHS)
    yield seconds(partial(command, host, "overfit", folder, "--model=testbed", "--width=128", "--lora", *files))


def _compare(host, scale):
    """Each side indexes the references first, off the clock."""
    sent = _write_pictures(folder := host.data / f"made{scale}", 10 * scale, 45)
    _write_pictures(references := host.data / f"references{scale}", 30 * scale, 0)
    yield f"Compare {len(sent)} pictures with {30 * scale} references"
    model = str(model_folder(DEFAULT_MODEL, "", lambda _: None))
    with host.configured(prss_reference_folder=str(references), prss_reference_model=model):
        _by_api(host, COMPARE_ROUTE, {"pictures": sent[:1]})
        yield _by_api(host, COMPARE_ROUTE, {"pictures": sent})
        yield _in_tab(host, "compare", "match a reference", folder=folder)
    command(host, "compare", folder / "0.png", "--references", references)
    yield seconds(partial(command, host, "compare", folder, "--references", references))


def measure(ours, _bare):
    yield "Seconds", "API", "Page", "Command line"
    command(ours, "generate", "warm-up", "--model=testbed")
    for survey in (_audit, _overfit, _compare):
        for scale in (1, 10):
            name, *times = survey(ours, scale)
            yield name, *(f"{spent:.1f}" for spent in times)
