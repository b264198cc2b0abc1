import json
import sys
from xml.etree import ElementTree

import numpy as np
import psutil
import pyarrow as pa
import pytest
from onnx import parser, save
from pyarrow import parquet

from benchmarks import agreement, chart, inputs, jobs, results
from benchmarks.arithmetic import graph_flops
from benchmarks.measure import RunError, measure


def write(folder, ids, values):
    parquet.write_table(pa.table({"id": ids, "result": values}), folder / "part.parquet")
    return str(folder)


def test_results_come_back_in_input_order(tmp_path):
    output = write(tmp_path, [1, 0], [[3.0, 4.0], [1.0, 2.0]])
    assert agreement.read_results(output, 2).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("ids", "values"), [([0], [1.0]), ([0, 0], [1.0, 1.0]), ([0, 1], [1.0, None])]
)
def test_a_lost_doubled_or_null_row_fails(tmp_path, ids, values):
    with pytest.raises(RunError):
        agreement.read_results(write(tmp_path, ids, values), 2)


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_one_wrong_row_fails(wrong):
    expected = np.ones((1000, 4))
    actual = expected.copy()
    actual[7, 0] = wrong
    with pytest.raises(RunError):
        agreement.check(actual, expected, 1e-4, "the reference")


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (inputs.news, range(7600)),
        (inputs.documents, range(400)),
        (inputs.queries, range(24_000)),
        (inputs.pictures, range(3, 1000, 250)),
    ],
)
def test_repeated_rows_are_distinct(shared_data, make, rows):
    (values,) = make(shared_data, rows).values()
    assert len(set(values)) == len(rows)


def test_memory_of_children_counts_and_they_do_not_outlive_the_run():
    child = "import time; x = b'x' * 200_000_000; print(flush=True); time.sleep(600)"
    parent = (
        "import subprocess, sys, time;"
        f"p = subprocess.Popen([sys.executable, '-c', {child!r}], stdout=subprocess.PIPE);"
        "p.stdout.readline(); print(p.pid); time.sleep(2)"
    )
    taken = measure([sys.executable, "-c", parent], {})
    assert taken.peak_bytes > 200e6
    assert taken.seconds > 2
    try:
        process = psutil.Process(int(taken.stdout))
        process.wait(5)
    except psutil.NoSuchProcess:
        pass
    except psutil.TimeoutExpired:
        assert process.status() == psutil.STATUS_ZOMBIE


def test_a_failed_command_gives_its_message():
    with pytest.raises(RunError, match="no such luck"):
        measure([sys.executable, "-c", "raise SystemExit('no such luck')"], {})


def test_multiplications_are_counted(tmp_path):
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        g (float[N,4,8,8] x, float[6,2,3,3] w, float[6,5] m) => (float[N,6,6,5] y) {
            c = Conv <group = 2> (x, w)
            y = MatMul (c, m)
        }""")
    save(model, tmp_path / "model.onnx")
    shapes = {"x": (1, 4, 8, 8), "w": (6, 2, 3, 3), "m": (6, 5)}
    feeds = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    assert graph_flops(tmp_path / "model.onnx", [feeds]) == [2 * (216 * 18 + 180 * 6)]


def test_the_ratio_is_of_medians_and_neither_the_pool_nor_bf16_is_the_peer():
    times = {"corert": [1, 2, 9], "pool-a-tuned": [3], "daft-a-tuned": [5], "ray-a-plain": [8]}
    times |= {"daft-a-bf16": [4], "corert-0.01": [1]}
    runs = {
        name: [{"seconds": s, "peak_bytes": 1e6, "error": 0} for s in own]
        for name, own in times.items()
    }
    machine = {"processor": "", "vectors": "", "cores": 2, "peak_gflops": 10, "versions": {}}
    job = {"description": "<b>", "flops": 1e10, "runs": runs, "failures": {}, "machine": machine}
    assert "(daft-a-tuned) | 2.50x | 4.00x | 1.50x | 50% |" in results.summary_table({"j": job})
    assert results.worth_repeating(runs, 1.1) == set(times) - {"ray-a-plain"}
    assert "| corert-0.01 | 1.00 | 1 | 5.00x | 4.00x |" in results.full_table({"j": job})
    _, *bars = ElementTree.fromstring(chart.draw({"j": job})).findall("{*}rect")
    widths = np.array([float(bar.get("width")) for bar in bars])
    np.testing.assert_allclose(np.sort(widths) / min(widths), [1, 2, 3, 5, 8], rtol=0.01)


@pytest.mark.slow
def test_every_contender_agrees_on_a_small_table(shared_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CORERT_BENCHMARK_CACHE", str(tmp_path / "cache"))
    saved = tmp_path / "results.json"
    options = ["--jobs", "table", "--scale", "0.001", "--rounds", "1", "--save", str(saved)]
    assert jobs.main([str(shared_data), *options]) == 0
    assert len(json.loads(saved.read_text())["table"]["runs"]) == 12


def test_the_start_and_the_rate_come_from_the_steady_part_of_a_run():
    timeline = [(0.5, 0), *((2 + step, 100 * step) for step in range(11)), (14, 1000)]
    run = {"seconds": 15, "report": {"seconds": 14, "rows": 1000, "timeline": timeline}}
    assert results.ramp(run) == pytest.approx((3, 100))
