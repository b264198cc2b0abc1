"""Models as files: external data, very large weights, half precision, old opsets."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import corert
from tests.operators.kit import Fed, Net, assert_same, check, floats, i64, reference, rows, single


@pytest.fixture
def external(tmp_path):
    """Saves `repository/model.onnx` with `weights.bin`. Gives a test of a path to that model."""
    model, feeds = single("Gemm", rows(3, 100), floats(100, 200), floats(200))
    expected = reference(model)(feeds)
    (tmp_path / "repository").mkdir()
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "repository/model.onnx", **options)
    return lambda path: assert_same(corert.compile(path).run(feeds).values(), expected)


def test_external_data_beside_the_model(tmp_path, external):
    external(tmp_path / "repository/model.onnx")


def test_the_hugging_face_cache_links_each_file_to_a_blob(tmp_path, external):
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for blob, name in enumerate(["model.onnx", "weights.bin"]):
        (tmp_path / "repository" / name).rename(tmp_path / f"blobs/{blob}")
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    external(snapshot / "model.onnx")


def rewrite_external(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        if entry.key == key:
            entry.value = value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    "location", ["../secret.bin", "{folder}/secret.bin", "link.bin", "up/secret.bin"]
)
def test_a_file_outside_the_folder_is_refused(tmp_path, external, location):
    folder = tmp_path / "repository"
    (tmp_path / "secret.bin").write_bytes((folder / "weights.bin").read_bytes())
    (folder / "link.bin").symlink_to("../secret.bin")
    (folder / "up").symlink_to("..")
    rewrite_external(folder / "model.onnx", "location", location.format(folder=tmp_path))
    with pytest.raises(corert.ModelError, match="outside its own folder"):
        external(folder / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "gone.bin", "missing"),
        ("location", "a\0b", "outside"),
        ("location", "x" * 5000, "missing"),
        ("offset", "-80800", "damaged"),
        ("offset", "4000", "damaged"),
        ("offset", "soon", "damaged"),
        ("length", "8", "damaged"),
    ],
    ids=lambda value: value[:10].replace("\0", ""),
)
def test_external_data_that_is_not_there(tmp_path, external, key, value, message):
    rewrite_external(tmp_path / "repository/model.onnx", key, value)
    with pytest.raises(corert.ModelError, match=message):
        external(tmp_path / "repository/model.onnx")


@pytest.mark.slow
def test_a_model_over_two_gigabytes(tmp_path, monkeypatch):
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "cache"))
    count, width = 560_000, 1024
    table = np.memmap(tmp_path / "table.bin", np.float32, "w+", shape=(count, width))
    picks, weights = i64(0, 2**19 + 1, count - 1), floats(width, 8)
    table[picks] = floats(3, width)
    table.flush()
    net = Net()
    net.constants.append(
        TensorProto(name="table", data_type=1, dims=table.shape, data_location=TensorProto.EXTERNAL)
    )
    net.constants[0].external_data.add(key="location", value="table.bin")
    net.add("MatMul", net.add("Gather", "table", Fed(picks)), weights)
    (tmp_path / "model.onnx").write_bytes(net.model().SerializeToString())
    assert table.nbytes > 2**31
    results = corert.compile(tmp_path / "model.onnx").run(net.feeds)
    assert_same(results.values(), [floats(3, width) @ weights])


def test_a_half_precision_model_takes_and_gives_half_precision():
    net = Net()
    x, weights = (each.astype(np.float16) for each in (floats(2, 4, 6, 6), floats(8, 4, 3, 3)))
    pooled = net.add("GlobalAveragePool", net.add("Relu", net.add("Conv", Fed(x), weights)))
    net.add("MatMul", net.add("Flatten", pooled), floats(8, 5).astype(np.float16))
    check(net.model(), net.feeds, tolerance=2e-3)


@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_a_cast_to_half_precision_rounds(to):
    bits = np.random.default_rng(0).integers(0x33000000, 0x48000000, 20_000, np.uint32)
    ties = (bits & 0xFFFF0000 | 0x8000, bits & 0xFFFFE000 | 0x1000)
    x = np.concatenate([bits, *ties]).view(np.float32)
    x = np.concatenate([x, -x, np.float32([0, 65519.9, 65520, np.inf, np.nan])])
    net = Net()
    net.add("Cast", net.add("Cast", Fed(x), to=to), to=TensorProto.FLOAT)
    with np.errstate(over="ignore"):
        expected = x.astype(helper.tensor_dtype_to_np_dtype(to)).astype(np.float32)
    check(net.model(), net.feeds, tolerance=0, expected=[expected])


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_opset(opset):
    """These ops moved attributes into inputs, or changed their meaning, along the way."""

    def build(opset):
        net = Net(opset)

        def add(op, x, since, **given):
            return (
                net.add(op, x, *map(np.array, given.values()))
                if opset >= since
                else net.add(op, x, **given)
            )

        x = add("Pad", rows(2, 3, 4, 5), 11, pads=[0, 0, 1, 0, 0, 0, 0, 2])
        x = add("Slice", x, 10, starts=[1], ends=[4], axes=[2])
        x = add("Clip", x, 11, min=np.float32(-1), max=np.float32(0.5))
        x = net.add("Softmax", net.add("Dropout", x), axis=2)
        x = add("ReduceMax", add("Unsqueeze", x, 13, axes=[1]), 18, axes=[2])
        add("Squeeze", add("ReduceSum", x, 13, axes=[3]), 13, axes=[1, 2])
        return net.model(), net.feeds

    model, feeds = build(opset)
    check(model, feeds, expected=reference(build(min(opset, 21))[0])(feeds))
