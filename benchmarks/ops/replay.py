"""Packs as files, to be run where there is a GPU and no TensorFlow."""

import io
import json
import lzma

import numpy as np
import onnx

from benchmarks.ops.answers import wrong_cases
from trtkit import CpuRunner, CreateTrtGraph, OnnxFromTf, TrtRunner, has_gpu

_TF32_SLACK = 5e-3


def export(pack, path):
    tensors = {
        f"{turn}/{name}": array
        for turn, sides in enumerate(zip(pack.feeds, pack.answers, strict=True))
        for name, array in (sides[0] | sides[1]).items()
    }
    cases = {"names": [one.name for one in pack.cases], "limits": pack.limits, "turns": len(pack.feeds)}
    inner = io.BytesIO()  # compressed as a whole, since the arrays are small and alike
    model = np.frombuffer(OnnxFromTf(pack.graph)().SerializeToString(), np.uint8)
    np.savez(inner, model=model, cases=json.dumps(cases), **tensors)
    path.write_bytes(lzma.compress(inner.getvalue()))


def replay(path):
    """The number of cases, and a line for each that is wrong."""
    stored = np.load(io.BytesIO(lzma.decompress(path.read_bytes())))
    cases = json.loads(stored["cases"].item())
    feeds, answers = (
        [
            {key.partition("/")[2]: stored[key] for key in stored if key.startswith(f"{turn}/{side}")}
            for turn in range(cases["turns"])
        ]
        for side in "xy"
    )
    graph = CreateTrtGraph(onnx.load_from_string(stored["model"].tobytes()), data=feeds)
    runner, slack = (TrtRunner(graph), _TF32_SLACK) if has_gpu() else (CpuRunner(graph), 0)
    found = wrong_cases(runner, feeds, answers, cases["limits"], slack)
    return len(cases["names"]) - 1, [f"{cases['names'][number]}: {fault}" for number, fault in found.items()]
