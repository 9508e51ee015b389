import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.models import assert_agrees, convnet, infer, model, noise
from trtkit import CpuRunner, LoadOnnx, LoadTrtGraph, OnnxRunner, RunResults, inspect_file

NAMES = {"cpu": "CpuRunner", "trt": "TrtRunner"}


def test_convert_saves_a_graph_with_the_right_answers(cli):
    answer = cli.json("convert model.onnx -p fp16 --shape image=1x3x16x16:2,3,16,16:[4,3,16,16]")
    assert answer["written"] == ["model.trtkit"]
    assert (answer["result"]["precision"], answer["result"]["shapes"]) == ("FP16", {"image": "[1..4, 3, 16, 16]"})
    assert_agrees(LoadOnnx("model.onnx"), CpuRunner(LoadTrtGraph("model.trtkit")), "feed.npz")


def test_a_dry_run_writes_nothing(cli):
    report = cli.json("convert model.onnx --dry-run --exclude Relu --minimum-segment-size 1")["result"]
    assert (report["dry_run"], [entry["node"] for entry in report["fallbacks"]]) == (True, ["relu"])
    assert not Path("model.trtkit").exists()


def test_a_saved_graph_exports_as_plans_and_for_triton(cli):
    cli("convert model.onnx")
    assert "back end" in cli("convert model.trtkit --engines plans --triton repository --name net").err
    (plan,) = LoadTrtGraph("model.trtkit")().plans
    assert Path("plans/0.plan").read_bytes() == plan
    assert any(plan in file.read_bytes() for file in Path("repository/net/1").iterdir() if file.is_file())
    cli("convert model.trtkit --triton repository --name net --triton-version 7")
    assert any(Path("repository/net/7").iterdir())


def test_convert_to_onnx_sets_the_precision(cli):
    assert cli.json("convert model.onnx -p fp16 --shape image=2x3x16x16 -o half.onnx")["result"]["outputs"][0][
        "shape"
    ] == [2, 5]
    assert onnx.TensorProto.FLOAT16 in {weight.data_type for weight in onnx.load("half.onnx").graph.initializer}


def test_check_passes_fails_and_names_its_runner(cli, runner):
    passed = cli.json(f"check model.onnx -p fp16 --data feed.npz --runner {runner} --report a.json a.xml")
    assert (passed["runner"], passed["result"]["runners"]) == (NAMES[runner], ["OnnxRunner", NAMES[runner]])
    assert json.loads(Path("a.json").read_text()) == passed["result"]
    failed = cli(f"check model.onnx -p fp16 --atol logits=1e-9 --runner {runner} --report a.html", status=1)
    assert f"Using {NAMES[runner]}" in failed.out and "FAILED" in failed.out and Path("a.html").exists()


@pytest.mark.parametrize("command", ["check model.onnx", "bench model.onnx --calls 2"])
def test_without_a_gpu_the_runner_is_said_and_can_be_insisted_on(cli, without_gpu, command):
    assert "No GPU is usable; `trtkit doctor` says why. Using CpuRunner" in cli(command).out
    assert cli.json(command, "--runner", "trt", status=3)["error"]["type"] == "NoGpuError"


def test_a_plain_plan_is_never_sent_to_the_cpu(cli, without_gpu):
    cli("convert model.onnx --engines plans")
    for command in ("check model.onnx plans/0.plan", "bench plans/0.plan", "record plans/0.plan -o out"):
        for error in (cli.error(command, status=3), cli.error(command, "--runner", "cpu")):
            assert "runs only on a GPU" in error and "CpuRunner" not in error
    assert "TrtRunner(" in cli("bench plans/0.plan --script").out


@pytest.mark.gpu
def test_with_a_gpu_it_is_used_also_for_a_plain_plan(cli):
    cli("convert model.onnx --engines plans")
    assert cli.json("check model.onnx")["runner"] == cli.json("check model.onnx plans/0.plan")["runner"] == "TrtRunner"
    assert cli.json("check model.onnx --device 99", status=3)["error"]
    assert cli.json("bench plans/0.plan --calls 5 --device 0")["runner"] == "TrtRunner"
    assert cli.json("inspect plans/0.plan")["result"]["outputs"] == [
        {"name": "logits", "dtype": "float32", "shape": [1, 5]}
    ]


def test_check_holds_files_to_one_another_and_to_recorded_results(cli):
    onnx.save(convnet("batch,3,16,16", seed=5), "other.onnx")
    cli("record model.onnx --data feed.npz -o golden")
    expected = infer(OnnxRunner(LoadOnnx("model.onnx")), **np.load("feed.npz"))
    np.testing.assert_array_equal(RunResults.load("golden")[0]["logits"], expected["logits"])
    cli("check golden model.onnx --data feed.npz")
    cli("compare golden golden")
    cli("check golden other.onnx --data feed.npz", status=1)
    failures = cli.json("check model.onnx model.onnx other.onnx --cosine 0.999", status=1)["result"]["failures"]
    assert {(failure["runner"], failure["validator"]) for failure in failures} == {
        ("other.onnx (OnnxRunner)", "Cosine")
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--image-range -1 1 --mean 0 1 0 --std 2",
        "--image-range -1,1 --mean 0,1.,0 --std=2,2,2 --image-size 16x16",
        "--image-range=-1,1 --mean [0, 1, 0] --std 2",
    ],
)
def test_images_are_scaled_as_asked(cli, flags):
    Image.new("RGB", (20, 20), (255, 0, 255)).save("photo.png")
    cli(f"record model.onnx -d photo.png {flags} -o 1,2")
    image = np.broadcast_to(np.float32([0.5, -1, 0.5])[:, None, None], (1, 3, 16, 16))
    expected = infer(OnnxRunner(LoadOnnx("model.onnx")), image=image)["logits"]
    np.testing.assert_allclose(RunResults.load("1,2")[0]["logits"], expected, rtol=1e-5)


def test_an_overflow_is_found_reduced_and_tuned_away(cli):
    options = "overflows.onnx -p fp16 --runner cpu --range x=0.4:0.6"
    layers = cli.json(f"check {options} --layers", status=1)["result"]
    assert (layers["passed"], layers["first"]["name"]) == (False, "c")
    assert (
        len(cli.json(f"reduce {options} -o bug")["result"]["nodes"]) == len(onnx.load("bug/model.onnx").graph.node) == 1
    )
    assert "c" in {entry["node"] for entry in cli.json(f"tune {options}")["result"]["kept_in_fp32"]}
    cli("check overflows.onnx overflows.trtkit --data x.npz --runner cpu")


def test_bench_times_each_precision_and_profiles(cli, runner):
    text = cli(f"bench model.onnx -p fp32 -p fp16 --source --calls 3 --runner {runner} --report times.json").out
    names = ["model.onnx (OnnxRunner)", *(f"model.onnx in {p} ({NAMES[runner]})" for p in ("FP32", "FP16"))]
    assert all(name in Path("times.json").read_text() for name in names) and f"Using {NAMES[runner]}" in text
    profile = cli.json(f"bench model.onnx --profile --calls 3 --runner {runner}")["result"]
    assert [segment["backend"] for segment in profile["segments"]] == ["tensorrt"]


def test_surgeon_cuts_marks_and_reshapes(cli):
    flags = "--inputs conv --outputs flat --mark relu --shape conv=rows,8,4,4 --fold --infer-shapes"
    result = cli.json(f"surgeon model.onnx {flags} -o part.onnx")["result"]
    assert result["inputs"] == [{"name": "conv", "dtype": "float32", "shape": ["rows", 8, 4, 4]}]
    outputs = infer(OnnxRunner(LoadOnnx("part.onnx")), conv=(conv := noise(3, 8, 4, 4)))
    np.testing.assert_array_equal(outputs["relu"], conv.clip(0))
    np.testing.assert_array_equal(outputs["flat"], conv.clip(0).max((2, 3)))


def test_inspect_shows_a_large_id_whole(cli):
    np.savez("ids.npz", ids=[0, 26_083])
    assert "26,083" in str(inspect_file("ids.npz"))


def test_images_for_several_inputs_ask_for_the_others_values(cli):
    onnx.save(model("(float[1,3,4,4] a, float[1] b) => (float[1,3,4,4] y) { y = Add(a, b) }"), "two.onnx")
    Image.new("RGB", (4, 4)).save("black.png")
    assert "a value with --value, or" in cli.error("record two.onnx --data black.png -o out", status=3)
