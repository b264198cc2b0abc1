import json
import subprocess
import sys

import pytest

from corert import CorertError, RefusedError
from corert.models import locate

COMMIT = "ab" * 20


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    return folder


def names(files):
    return sorted(path.relative_to(files.folder).as_posix() for path in files.files)


def offline(tmp_path, script):
    """Runs in a process whose hub cache is tmp_path/hub and which may not use the network."""
    setting = f"import os; os.environ.update(HF_HUB_CACHE='{tmp_path}/hub', HF_HUB_OFFLINE='1')"
    command = [sys.executable, "-c", f"{setting}\nfrom corert.models import locate\n{script}"]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_folder_or_its_graph_gives_the_files_that_scoring_needs(tmp_path):
    needed = ["1_Pooling/config.json", "config.json", "onnx/model.onnx", "onnx/model.onnx_data"]
    make(tmp_path, *needed, "onnx/model_quantized.onnx", "README.md", "data/config.json")
    assert names(locate(tmp_path)) == names(locate(tmp_path / "onnx/model.onnx")) == needed
    assert locate(tmp_path).relocated("/copy").onnx.as_posix() == "/copy/onnx/model.onnx"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (["a.onnx", "b.onnx"], "several models: a.onnx, b.onnx"),
        (["config.json", "pytorch_model.bin"], "a pickle"),
        (["notes.txt"], "holds no model"),
    ],
)
def test_a_folder_without_one_model_is_refused(tmp_path, content, message):
    with pytest.raises(RefusedError, match=message):
        locate(make(tmp_path, *content))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("nowhere.onnx", "does not exist"),
        ("microsoft/resnet-50", "hf://microsoft/resnet-50"),
        ("hf://resnet", "hf://owner/name"),
        ("ftp://localhost/model.onnx", "cannot fetch"),
    ],
)
def test_a_bad_reference_is_refused(reference, message):
    with pytest.raises(RefusedError, match=message):
        locate(reference)


@pytest.mark.parametrize("content", ["{,}", "[]", '{"id2label": ["a"]}'])
def test_broken_settings_are_named(tmp_path, content):
    (make(tmp_path, "model.onnx") / "config.json").write_text(content)
    with pytest.raises(CorertError, match=r"config\.json .* Mend"):
        locate(tmp_path).settings("config.json")


def test_a_cached_hub_model_is_pinned_offline_and_then_found_without_the_hub_client(tmp_path):
    repository = make(
        tmp_path / "hub/models--acme--net", "refs/main", f"snapshots/{COMMIT}/model.onnx"
    )
    (repository / "refs/main").write_text(COMMIT)
    script = (
        "import sys; print(locate('hf://acme/net').reference, 'huggingface_hub' in sys.modules)"
    )
    assert offline(tmp_path, script).stdout.split() == [f"hf://acme/net@{COMMIT}", "True"]
    assert offline(tmp_path, script).stdout.split() == [f"hf://acme/net@{COMMIT}", "False"]
    assert "not in the local hub cache" in offline(tmp_path, "locate('hf://acme/other')").stderr


def test_code_in_a_model_folder_is_never_run(tmp_path):
    folder = make(tmp_path / "model", "model.safetensors")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Net"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open('{tmp_path}/ran', 'w')")
    with pytest.raises(RefusedError, match="could not be exported"):
        locate(folder)
    assert not (tmp_path / "ran").exists()
