import io
import json
import signal

import pytest
import torch
from PIL import Image
from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor

from lib_prss.bench.methods import METHODS
from lib_prss.bench.testbed import WEIGHTS
from lib_prss.bench.testbed.duplicates import DUPLICATES
from lib_prss.bench.testbed.similarity import is_copy
from lib_prss.cli.main import main

from .chat_server import ChatServer
from .hosts.base import difference
from .prompts import MEMORIZED, ORDINARY


@pytest.fixture(autouse=True)
def scratch_folders(monkeypatch, tmp_path, calibrations):
    monkeypatch.setenv("XDG_CACHE_HOME", str(calibrations.folder))
    monkeypatch.chdir(tmp_path)


def generate(prompt, *options, model="testbed"):
    return main(["generate", prompt, "--model", str(model), "--steps", "8", "--out", "out", *options])


def test_demo_shows_a_copy_and_its_cure():
    assert main(["demo"]) == 0
    sheet = Image.open("prss-demo.png")
    for top in (40, 214, 388, 562):  # the last row is a LoRA's
        assert [is_copy(sheet.crop((x, top, x + 160, top + 160))) for x in (14, 188, 362)] == [True, True, False]


def test_generate_protects_and_never_overwrites(capsys):
    assert generate(MEMORIZED, "--count", "2") == generate(ORDINARY) == 0
    images = [Image.open(f"out/{number:05}.png") for number in (1, 2, 3)]
    assert [json.loads(image.info["prss"])["verdict"] for image in images] == ["protected", "protected", "safe"]
    assert not any(map(is_copy, images))
    assert "drawn as" in capsys.readouterr().out


def test_a_folder_and_a_webui_checkpoint_give_the_same_picture():
    main(["testbed"])
    generate(MEMORIZED, model=WEIGHTS)
    assert generate(MEMORIZED, "--config", str(WEIGHTS), model="prss-testbed/prss-testbed.safetensors") == 0
    assert difference(Image.open("out/00001.png"), Image.open("out/00002.png")) == 0


def test_a_withheld_image_is_not_written(tmp_path):
    assert generate(MEMORIZED, "--on-risk", "block") == 1
    assert list((tmp_path / "out").iterdir()) == []


def test_a_log_that_cannot_hold_the_prompt_gets_it_escaped(monkeypatch):
    monkeypatch.setattr("sys.stdout", log := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert generate(f"{MEMORIZED}, 猫") == 0
    assert rb"\u732b" in log.buffer.getvalue()


def test_prompts_go_to_a_server_only_when_chat_is_chosen(monkeypatch, capsys):
    with ChatServer("a red circle in a meadow, as a poster") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.address)
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        generate(MEMORIZED)
        assert server.requests == []
        generate(MEMORIZED, "--rewriter", "chat", "--chat-model", "any")
    assert len(server.requests) == 1
    assert "as a poster" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "cause"), [(["--threshold", "-1"], "'threshold'"), (["--model", "./no/such/folder"], "Cannot load")]
)
def test_a_bad_argument_is_named(options, cause, capsys):
    assert generate(ORDINARY, *options) == 2
    assert cause in capsys.readouterr().err


def test_bench_writes_every_row(tmp_path):
    assert (
        main(["bench", "--limit", "2", "--seeds", "1", "--tuning-seeds", "1", "--steps", "4", "--candidates", "4"]) == 0
    )
    results = (tmp_path / "prss-bench/results.md").read_text()
    assert all(f"| {method.label} |" in results for method in METHODS)
    copies = {row["method"]: row["copy"] for row in json.loads((tmp_path / "prss-bench/images.json").read_text())}
    assert (copies["none"], copies["floor"], copies["auto"]) == (1, 0, 0)
    assert Image.open("prss-bench/trade-off.png").width > 500 < Image.open("prss-bench/contact-sheet.jpg").height


def test_bench_follows_the_papers_protocol_with_stand_in_models(tmp_path, model):
    (tmp_path / "references").mkdir()
    for duplicate in DUPLICATES[:4]:
        duplicate.picture.save(f"references/{duplicate.number}.png")
    rows = [f"{d.number};{d.caption};{'VM' if d.number % 2 else 'TM'}" for d in DUPLICATES[:5]]
    (tmp_path / "captions.csv").write_text("\n".join([";Caption;type", *rows]))

    def descriptor(pixels):
        thumbnails = torch.nn.functional.avg_pool2d(pixels, 9)
        return (thumbnails - thumbnails.mean((2, 3), keepdim=True)).flatten(1)

    torch.jit.trace(descriptor, torch.zeros(2, 3, 288, 288)).save("sscd.pt")
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    CLIPModel(
        CLIPConfig(text_config=model.pipeline.text_encoder.config.to_dict(), vision_config=vision)
    ).save_pretrained("clip")
    CLIPProcessor(CLIPImageProcessor(), model.pipeline.tokenizer).save_pretrained("clip")

    protocol = ["--prompts", "captions.csv", "--references", "references", "--sscd", "sscd.pt", "--clip", "clip"]
    small = ["--seeds", "1", "--tuning-seeds", "1", "--steps", "6", "--only", "none", "floor", "paper", "auto"]
    assert main(["bench", "--model", str(WEIGHTS), *protocol, *small]) == 0
    images = json.loads((tmp_path / "prss-bench/images.json").read_text())
    assert [row["copy"] for row in images if row["method"] in ("none", "auto")] == [1, 1, 0, 0]
    assert "Kind: TM" in (tmp_path / "prss-bench/results.md").read_text()


def test_selfcheck_tells_a_memorized_caption_from_an_ordinary_one(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lib_prss.bench.selfcheck.ORDINARY", ["a blue square in the desert"])
    flags = ["--model=testbed", "--device=cpu", "--steps=6", f"--out={tmp_path}/sheet.png"]
    assert main(["selfcheck", *flags, "--prompts", MEMORIZED]) == 0
    memorized, ordinary = [line.split(" | ")[1:5] for line in capsys.readouterr().out.splitlines() if "x |" in line]
    assert (memorized[0], float(memorized[1]) > 0.9, float(memorized[2]) < 0.6) == ("3 protected", True, True)
    assert (ordinary[0], ordinary[3]) == ("3 safe", "3 of 3")


def test_ctrl_c_prints_no_traceback(capsys, monkeypatch):
    monkeypatch.setattr("lib_prss.cli.generate.model_from", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert (main(["generate", "a", "--model=testbed"]), capsys.readouterr().err) == (130, "prss: interrupted\n")
