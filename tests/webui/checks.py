import pytest

from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.mitigate.replay import fingerprint
from tests.hosts.base import ON


def skip_unless_offered(webui, sampler_name="Euler", scheduler="Uniform", settings=(), **_):
    """A fork would quietly use another in its place."""
    if sampler_name not in webui.samplers or scheduler not in webui.schedules:
        pytest.skip(f"{webui.kind} has no {sampler_name} with {scheduler}")
    if settings and (missing := set(settings) - set(webui.get("/sdapi/v1/options").json())):
        pytest.skip(f"{webui.kind} has no {min(missing)}")


def assert_protected(host, prompt, **job):
    """The job copies without PRSS, so the case fails if protection is removed. With PRSS, it delivers no copy."""
    bare = host.generate(prompt, prss=None, **job)
    assert bare.status == 200, bare.error
    assert any(map(is_copy, bare.images + bare.saved))
    result = host.generate(prompt, **job)
    assert set(result.verdicts) == {"protected"}
    assert len(result.images) == len(bare.images)
    assert not any(map(is_copy, result.images + result.saved))
    return result


def assert_untouched(host, prompt, **job):
    def generate(**options):
        if "init_images" in job:  # its result depends on the job before it
            host.generate("", prss=None, steps=1)
        return host.generate(prompt, **options, **job)

    bare, result = generate(prss=None), generate()
    assert set(result.verdicts) == {"safe"}
    assert [image.tobytes() for image in result.images] == [image.tobytes() for image in bare.images]
    return result


def assert_stopped(result, status, cause):
    assert (result.status, result.images, result.saved) == (status, [], [])
    assert cause in result.error


def unsafe_alternative(prompt):
    """Options under which the prompt is flagged, and drawn as other words that score far over the threshold."""
    return {**ON, "threshold": 1e-6, "replay": {fingerprint("base", prompt): f"{prompt}, reinterpreted"}}
