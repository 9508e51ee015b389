"""Time `reduce_failure` beside `polygraphy debug reduce`: python -m benchmarks.reduction

Both get the same model and the same check: ONNX Runtime loads the model, and it still holds the one Erf.
Polygraphy can only run a check as a command, so trtkit is timed with that command and with the function itself.
"""

import inspect
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from trtkit import LoadOnnx, reduce_failure

_POLYGRAPHY = "import sys; from polygraphy.tools._main import main; sys.exit(main())"


def has_fault(content):
    import onnx
    import onnxruntime

    onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return any(node.op_type == "Erf" for node in onnx.load_from_string(content).graph.node)


def residual_network(blocks):
    lines, rng = [], np.random.default_rng(0)
    for i in range(blocks):
        lines += [
            f"a{i} = Conv<pads=[1,1,1,1]>(x{i}, u{i})",
            f"b{i} = {'Erf' if i == blocks * 2 // 3 else 'Relu'}(a{i})",
            f"c{i} = Conv<pads=[1,1,1,1]>(b{i}, v{i})",
            f"x{i + 1} = Add(c{i}, x{i})",
        ]
    ends = f"(float[1,32,28,28] x0) => (float[1,32,28,28] x{blocks})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {ends} {{ {" ".join(lines)} }}')
    for name in (f"{kind}{i}" for i in range(blocks) for kind in "uv"):
        kernel = rng.normal(0, 0.02, (32, 32, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, name))
    return model


def measure(blocks, folder):
    source, script, cut = folder / "model.onnx", folder / "check.py", folder / "polygraphy_debug.onnx"
    onnx.save(residual_network(blocks), source)
    script.write_text(f"{inspect.getsource(has_fault)}\nraise SystemExit(has_fault(open({str(cut)!r}, 'rb').read()))")
    check = [sys.executable, str(script)]

    def polygraphy():
        arguments = ["debug", "reduce", str(source), "-o", "reduced.onnx", "--mode", "bisect", "--check", *check]
        subprocess.run([sys.executable, "-c", _POLYGRAPHY, *arguments], cwd=folder, check=True, capture_output=True)
        return onnx.load(folder / "reduced.onnx")

    def by_command(model, feed):
        onnx.save(model, cut)
        return subprocess.run(check).returncode != 0

    def trtkit(fails):
        reduction = reduce_failure(LoadOnnx(source), fails=fails)
        reduction.save(folder / "report")
        return reduction.model

    ways = {
        "polygraphy debug reduce": polygraphy,
        "trtkit, the check as a function": lambda: trtkit(lambda model, feed: has_fault(model.SerializeToString())),
        "trtkit, the check as a command": lambda: trtkit(by_command),
    }
    for name, reduce in ways.items():
        start = time.perf_counter()
        left = len(reduce().graph.node)
        print(f"{4 * blocks:4} nodes to {left}  {time.perf_counter() - start:6.2f} s  {name}", flush=True)


if __name__ == "__main__":
    for blocks in (16, 128):
        with tempfile.TemporaryDirectory() as folder:
            measure(blocks, Path(folder))
