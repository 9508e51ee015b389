"""What holds for every command: errors, streams, outputs and scripts."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from tests.models import convnet, model, python
from trtkit.cli import grammar
from trtkit.cli.main import main

ROOT = Path(__file__).parents[2]


def start(*words, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *words], env=environment, **streams | options)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("covert model.onnx", 2, "Did you mean 'convert'?"),
        ("convert", 2, "Missing: MODEL"),
        ("convert model.onnx --presicion fp16", 2, "Did you mean --precision?"),
        ("convert model.onnx --fp16", 2, "Write --precision fp16"),
        ("convert model.onnx -p fp17", 2, "Choose from FP32"),
        ("convert model.onnx -p fp16 -p fp32", 2, "given twice"),
        ("convert model.onnx -p int8", 2, "Pass --data, or saved --scales."),
        ("convert model.onnx --shape 1x3x16x16", 2, "Write it as in image="),
        ("convert model.onnx --shape data=1=1x3", 2, "--shape names 'data=1', which is not an input"),
        ("convert model.onnx --signature serve", 2, "--signature has no effect"),
        ("convert model.onnx --dry-run -o out", 2, "--output has no effect"),
        ("convert model.onnx -o model.plan", 2, "--engines"),
        ("convert model.onnx -o model.onnx/out", 3, "not a writable folder"),
        ("convert missing.onnx", 3, "does not exist"),
        ("convert feed.npz", 3, "pass those as --data"),
        ("convert .", 3, "such as 'model.onnx'"),
        ("check model.onnx --data feed.npz --seed 1", 2, "--seed has no effect"),
        ("check model.onnx model.onnx -p fp16", 2, "--precision has no effect"),
        ("check model.onnx --layers -d feed.npz --shape imag=2x3x16x16", 2, "Did you mean 'image'?"),
        ("reduce model.onnx -d feed.npz --shape imag=2x3x16x16", 2, "Did you mean 'image'?"),
        ("check model.onnx --report a.txt", 2, "End it in"),
        ("check model.onnx --data x.npz", 3, "x.npz"),
        ("surgeon model.onnx -o out.onnx", 2, "nothing to do"),
        ("doctor gpus", 2, "Did you mean 'gpu'?"),
    ],
)
def test_an_error_says_what_to_do_as_text_and_as_json(cli, words, status, message):
    assert message in cli.error(words, status=status)
    assert message in cli.json(words, status=status)["error"]["message"]


def test_an_input_is_never_overwritten(cli):
    onnx.save(convnet(), "apart.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    os.link("model.onnx", "hard")
    Path("soft").symlink_to("model.onnx")
    Path("feeds").mkdir()
    Path("feeds/0.json").write_text("[]")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for words in [
        *(f"convert model.onnx -o {name}" for name in ("./model.onnx", "hard", "soft")),
        "convert apart.onnx -o weights",
        "convert model.onnx --data feed.npz -o feed.npz",
        "check model.onnx --data feeds --report feeds/0.json",
        "surgeon soft --fold -o model.onnx",
        "reduce model.onnx -o .",
    ]:
        assert "never overwritten" in cli.error(words, "--force"), words
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_another_file_is_replaced_only_by_force(cli):
    Path("out.onnx").write_text("precious")
    assert "--force" in cli.error("surgeon model.onnx --fold -o out.onnx")
    assert Path("out.onnx").read_text() == "precious"
    cli("surgeon model.onnx --fold -o out.onnx -f")
    assert onnx.load("out.onnx").graph.node
    assert "two outputs" in cli.error("check model.onnx --report a.json ./a.json")


def test_a_script_does_the_same_whatever_the_names(cli):
    name, path = "in'\"\n\\é=猫{0}", "a '\")\n# ü\udcff.bin"
    net = model("(float[n,2] x) => (float[n,2] y) { a = Tanh(x) b = Neg(a) y = Abs(b) }")
    net.graph.input[0].name = net.graph.node[0].input[0] = name
    onnx.save(net, path)
    words = ["convert", path, "--shape", f"{name}=1x2:2x2:3x2", "-o", f"{path}.out"]
    Path("script.py").write_bytes(
        start("-m", "trtkit", *words, "--script", env={"PYTHONIOENCODING": "ascii"}).communicate()[0].encode()
    )
    assert not Path(f"{path}.out").exists()
    printed = start("script.py").communicate()[0]
    saved = Path(f"{path}.out").read_bytes()
    assert printed == cli(words, "--force").out and "[1..3, 2]" in printed
    assert saved == Path(f"{path}.out").read_bytes()


def test_the_script_of_a_failed_check_fails(cli, capfd):
    script = cli.json("check model.onnx -p fp16 --atol 1e-9 --value image=0.1 --script")["text"]
    with pytest.raises(SystemExit, match="1"):
        exec(script, {})
    assert "FAILED" in capfd.readouterr().out


@pytest.mark.parametrize("name", grammar.COMMANDS)
def test_every_example_in_the_help_parses(cli, name):
    examples = cli([name, "--help"]).out.partition("examples:")[2].strip().splitlines()
    assert examples and all(grammar.parse(shlex.split(example)[1:]) for example in examples)


def test_help_imports_nothing_heavy_and_onnx_no_tensorflow(cli):
    code = """
        import sys
        from trtkit.cli.main import main
        main(["--help"]), main(["check", "--help"])
        heavy = {"numpy", "onnx", "rich"} & set(sys.modules)
        status = [main([command, "model.onnx"]) for command in ("convert", "check", "inspect")]
        print(heavy, status, {"tensorflow", "keras", "tf2onnx"} & set(sys.modules))
    """
    printed = python(f"\n        import sys; sys.path.insert(0, {str(ROOT)!r})" + code)
    assert printed.endswith("set() [0, 0, 0] set()")


def test_what_native_code_prints_stays_off_standard_output(cli):
    code = """if True:
        import atexit, ctypes, sys
        from trtkit.cli.main import run
        puts = ctypes.CDLL(None).puts
        atexit.register(puts, b"unloading")
        sys.addaudithook(lambda event, details: event == "open" and str(details[0]) == "feed.npz" and puts(b"native"))
        run()
    """
    out, err = start("-c", code, "inspect", "feed.npz", "--json").communicate()
    assert out.count("\n") == 1 and out.startswith("{") and "native" in err and "unloading" in err


def test_ctrl_c_ends_cleanly(cli):
    child = start("-m", "trtkit", "bench", "model.onnx", "--seconds", "100", start_new_session=True)
    try:
        child.stdout.readline()  # the note on the runner
        time.sleep(0.5)
        os.killpg(child.pid, signal.SIGINT)
        err = child.communicate(timeout=30)[1]
    finally:
        child.kill()
    assert (child.returncode, err) == (130, "Interrupted.\n")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(capfd, monkeypatch, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    terminal, end = os.openpty()
    with os.fdopen(end, "w") as stream, os.fdopen(terminal, "rb", 0) as screen, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        main(["covert"])
        assert (b"\x1b" in screen.read(20)) == coloured
