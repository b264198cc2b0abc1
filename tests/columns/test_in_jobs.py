"""Awkward columns, through whole jobs."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from tests.columns import tiny
from tests.commands import corert as command
from tests.commands import write


def test_a_vector_of_the_wrong_length_only_in_the_last_file(tmp_path):
    (tmp_path / "in").mkdir()
    for name, vectors in (("a", [[1.0, 2, 3]] * 4), ("b", [[4.0, 5, 6], [7, 8]])):
        pq.write_table(pa.table({"v": vectors}), tmp_path / f"in/{name}.parquet")
    model = tiny.identity(tmp_path / "model")
    report = corert.score(tmp_path / "in", tmp_path / "out", model=model, max_errors=1)
    assert (report.rows, report.errors) == (6, 1)
    for part in (tmp_path / "out").glob("*.parquet"):
        assert pq.read_schema(part).field("error").type == pa.string()
    assert pq.read_table(tmp_path / "out")["y"].to_pylist()[3:] == [[1, 2, 3], [4, 5, 6], None]


def test_features_keep_their_order_in_files_that_order_them_differently(tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"f1": [1], "f2": [2], "f3": [3]}), tmp_path / "in/a.parquet")
    pq.write_table(pa.table({"f3": [6], "f1": [4], "f2": [5]}), tmp_path / "in/b.parquet")
    model = tiny.identity(tmp_path / "model")
    corert.score(tmp_path / "in", tmp_path / "out", model=model, column="f*")
    assert pq.read_table(tmp_path / "out")["y"].to_pylist() == [[1, 2, 3], [4, 5, 6]]


def test_the_report_tells_of_cut_texts_for_as_long_as_the_output_holds_them(tmp_path):
    model, out = tiny.encoder(tmp_path / "model"), tmp_path / "out"
    write(tmp_path / "in/a.parquet", pa.table({"text": ["", "a " * 6, "a " * 7, "b " * 100_000]}))
    report = corert.score(tmp_path / "in", out, model=model)
    assert (report.rows, report.errors, report.counts["texts_cut"]) == (4, 0, 2)
    write(tmp_path / "in/b.parquet", pa.table({"text": ["a"]}))
    summaries = [str(corert.score(tmp_path / "in", out, model=model)) for _ in range(2)]
    summaries += [command("status", out).out, command("report", out, "--to", "-").out]
    for summary in summaries:
        assert "2 of 5 texts scored so far (40%) had more than 8 tokens" in summary
        assert "--max-length" in summary


@pytest.mark.parametrize("struct", [False, True], ids=["binary", "struct"])
@pytest.mark.parametrize("rows", [600, pytest.param(2200, marks=pytest.mark.slow)])
def test_a_row_group_of_large_images_takes_bounded_memory(tmp_path, rows, struct):
    # A PNG reader ignores what follows the picture.
    picture = tiny.encoded(tiny.picture()).ljust(1 << 20, b"\0")
    images = pa.array([picture[:-1] + bytes([number]) for number in range(50)])
    if struct:
        images = pa.StructArray.from_arrays([images, pa.array(["a.png"] * 50)], ["bytes", "path"])
    table = pa.table({"image": pa.chunked_array([images] * (rows // 50))})
    pq.write_table(table, tmp_path / "in.parquet", use_dictionary=False, write_batch_size=1)
    assert pq.read_metadata(tmp_path / "in.parquet").num_row_groups == 1

    model = tiny.viewer(tmp_path / "model", size=2)
    script = f"""
import corert, re
corert.score("{tmp_path}/in.parquet", "{tmp_path}/out", model={str(model)!r}, workers=2)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    peak_kib = int(subprocess.check_output([sys.executable, "-c", script]))
    scored = pq.read_table(tmp_path / "out")
    assert (len(scored), scored["error"].null_count) == (rows, rows)
    assert peak_kib < 500 << 10


def test_a_model_and_its_images_in_a_bucket(tmp_path, monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "testing")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        client = boto3.client("s3")
        client.create_bucket(Bucket="shop")
        for path in tiny.viewer(tmp_path).iterdir():
            client.upload_file(os.fspath(path), "shop", f"models/v 1/{path.name}")
        for key in ("photos/a+b %.png", "private/a.png"):
            client.put_object(Bucket="shop", Key=key, Body=tiny.encoded(tiny.picture()))

        keys = ("photos/a+b %.png", "photos/gone.png", "private/a.png", "photos/../private/a.png")
        table = pa.table({"path": [f"s3://shop/{key}" for key in keys]})
        pixels = np.asarray(tiny.picture().resize((16, 16))).transpose(2, 0, 1) / 255
        for model in ("s3://shop/models/v 1/", "s3://shop/models/v 1/model.onnx"):
            scored = corert.Scorer(model, allow="s3://shop/photos")(table)
            tiny.assert_close(scored["y"].drop_null().to_pylist(), [pixels])
            errors = scored["error"].to_pylist()
            assert ["not exist" in errors[1], "--allow" in errors[2], "--allow" in errors[3]] == [
                1
            ] * 3
        with pytest.raises(corert.RefusedError, match="does not exist"):
            corert.Scorer("s3://shop/models/v2")(table)
    finally:
        server.stop()
