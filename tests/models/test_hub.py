"""A hub on loopback: what is downloaded, and what an ONNX copy takes from its original."""

import errno
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import onnx
import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from corert.models import locate
from tests.columns import tiny

COMMIT = "cd" * 20
TEXTS = ["a b c d e f", "h"]
TABLE = pa.table({"text": TEXTS})
ORIGINAL = {
    "config.json": {"architectures": ["BertModel"]},
    "modules.json": [
        {"type": "sentence_transformers.models.Transformer", "path": ""},
        {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
    ],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True},
    "sentence_bert_config.json": {"max_seq_length": 5},
    "model.safetensors": "large",
}


class Hub(BaseHTTPRequestHandler):
    """Each folder under `root`/acme is a repository with one commit."""

    def do_GET(self):
        path = urlsplit(self.path).path
        found = re.fullmatch(r"(/api/models)?/(acme/[^/]+)(?:/(\w+)/([^/]+)(?:/(.+))?)?", path)
        api, name, verb, revision, file = found.groups()
        folder = self.server.root / name
        self.server.revisions.add(unquote(revision or "main"))
        files = {
            str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()
        }
        if not files:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if not api:
            self.server.served.add(f"{name}/{file}")
            return self.answer(200, files[file], {"ETag": f'"{digests[file]}"'})
        tree = [
            {"type": "file", "path": p, "size": len(files[p]), "oid": digests[p]} for p in files
        ]
        about = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": p} for p in files]}
        return self.answer(200, json.dumps(tree if verb == "tree" else about).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {
            "X-Repo-Commit": COMMIT,
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.served, server.revisions = tmp_path, set(), set()
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "downloads"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def copy_of(hub, base, name="copy", **files):
    card = {"README.md": f"---\nlicense: mit\nbase_model:\n- {base}\n---\n# A copy\n---\n"}
    return tiny.encoder(hub.root / "acme" / name, files=card | files)


def repository(hub, name, files):
    folder = tiny.encoder(hub.root / "acme" / name, files=files)
    (folder / "model.onnx").unlink()


def embed(model, **options):
    return Scorer(model, **options)(TABLE)["embedding"].to_pylist()


@pytest.mark.parametrize("base", ["acme/original", "acme/between"])
def test_a_copy_has_the_settings_of_its_original(hub, base):
    repository(hub, "original", ORIGINAL)
    copy_of(hub, "acme/original", "between")
    copy = copy_of(hub, base)
    expected = [tiny.token_vectors(copy, text, limit=5)[0] for text in TEXTS]
    tiny.assert_close(embed("hf://acme/copy"), expected)
    assert "acme/original/model.safetensors" not in hub.served
    hub.revisions.clear()
    tiny.assert_close(embed("hf://acme/copy"), expected)
    tiny.assert_close(embed(copy), expected)
    assert not hub.revisions


def test_an_original_that_cannot_be_read_is_a_refusal(hub):
    copy = copy_of(hub, "acme/gone")
    with pytest.raises(RefusedError, match=r"base_model, acme/gone.*--pooling"):
        embed("hf://acme/copy")
    expected = [tiny.unit(tiny.token_vectors(copy, text)[0]) for text in TEXTS]
    tiny.assert_close(embed("hf://acme/copy", pooling="cls"), expected)


@pytest.mark.parametrize("frozen", ["offline", "read-only"])
def test_a_cache_without_the_card_serves_what_needs_no_card(hub, monkeypatch, frozen):
    copy = copy_of(hub, "acme/original", **{"special_tokens_map.json": {}})
    huggingface_hub.snapshot_download("acme/copy", ignore_patterns=["README.md", "special*"])
    if frozen == "offline":
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    else:
        download = huggingface_hub.snapshot_download

        def without_writing(*names, local_files_only, **options):
            if not local_files_only:
                raise OSError(errno.EROFS, "Read-only file system")
            return download(*names, local_files_only=True, **options)

        monkeypatch.setattr(huggingface_hub, "snapshot_download", without_writing)
    with pytest.raises(RefusedError, match=r"README\.md.*--pooling"):
        embed("hf://acme/copy")
    expected = [tiny.unit(tiny.token_vectors(copy, text)[0]) for text in TEXTS]
    tiny.assert_close(embed("hf://acme/copy", pooling="cls"), expected)
    assert "last_hidden_state" in Scorer("hf://acme/copy", task="raw")(TABLE).column_names


def test_a_local_copy_does_not_reach_for_the_hub(hub):
    repository(hub, "original", ORIGINAL)
    with pytest.raises(RefusedError, match="not in the local hub cache"):
        embed(copy_of(hub, "acme/original"))
    assert not hub.revisions


@pytest.mark.parametrize("own_weights", [True, False])
def test_mean_pooling_where_the_library_would_choose_it(hub, own_weights):
    repository(hub, "original", ORIGINAL if own_weights else {"model.safetensors": "large"})
    copy = copy_of(hub, "acme/original", **{"model.safetensors": "large"} if own_weights else {})
    expected = [tiny.unit(tiny.token_vectors(copy, text).mean(0)) for text in TEXTS]
    tiny.assert_close(embed("hf://acme/copy"), expected)


def test_a_refusal_comes_before_the_weights_are_downloaded(hub):
    repository(hub, "original", ORIGINAL)
    copy_of(hub, "acme/original", **{"config.json": {"architectures": ["LlamaForCausalLM"]}})
    with pytest.raises(RefusedError, match="generate"):
        embed("hf://acme/copy")
    with pytest.raises(RefusedError, match="--prompt-name"):
        embed("hf://acme/original", prompt_name="query")
    assert not {name for name in hub.served if name.endswith((".onnx", ".safetensors"))}


def test_external_data_of_any_name_is_fetched(hub):
    folder = tiny.linear(hub.root / "acme/net/onnx")
    expected, path = tiny.alone(folder, x=pa.array([1, 2, 3], pa.float32())), folder / "model.onnx"
    (folder / "parts").mkdir()
    (folder / "other.bin").write_text("unused")
    external = {"save_as_external_data": True, "location": "parts/w.bin", "size_threshold": 0}
    onnx.save(onnx.load(path), path, **external)
    scored = Scorer("hf://acme/net")(pa.table({"v": [[1.0, 2.0, 3.0]]}))
    tiny.assert_close(scored["y"].to_pylist(), expected)
    assert hub.served == {"acme/net/onnx/model.onnx", "acme/net/onnx/parts/w.bin"}


@pytest.mark.parametrize(
    ("tail", "revision"),
    [
        ("@v1/onnx/b.onnx", "v1"),
        ("/onnx/b.onnx@v1", "v1"),
        ("@refs/pr/7/onnx/b.onnx", "refs/pr/7"),
        ("@team%2Fnew/onnx/b.onnx", "team/new"),
    ],
)
def test_a_revision_and_a_path(hub, tail, revision):
    folder = tiny.linear(hub.root / "acme/net/onnx")
    (folder / "b.onnx").write_bytes((folder / "model.onnx").read_bytes())
    assert locate(f"hf://acme/net{tail}").reference == f"hf://acme/net/onnx/b.onnx@{COMMIT}"
    assert hub.revisions == {revision, COMMIT}
