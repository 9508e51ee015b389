"""Models that overflow FP16 in known places, and a runner with a fault of its own."""

import dataclasses

import numpy as np
import onnx

from tests.models import model, noise
from trtkit import CpuRunner, TrtGraph
from trtkit.mapped import PackedModel

FEEDS = [{"x": noise(4, 16, seed=seed)} for seed in range(3)]


def chain(blocks, overflowing=()):
    """Rotations. In an overflowing block, `up` gives values above FP16's range and `down` brings them back."""
    lines, weights, last = [], {}, "x"
    for index in range(blocks):
        weights[f"w{index}"] = np.linalg.qr(noise(16, 16, seed=index))[0].astype(np.float32)
        lines += [f"turn{index} = MatMul({last}, w{index})", f"flip{index} = Neg(turn{index})"]
        last = f"flip{index}"
        if index in overflowing:
            weights |= {"large": np.float32(6e4)}
            lines += [f"up{index} = Mul({last}, large)", f"down{index} = Div(up{index}, large)"]
            last = f"down{index}"
    return model(f"(float[4,16] x) => (float[4,16] y) {{ {' '.join(lines)} y = Tanh({last}) }}", **weights)


def overflowing_product():
    """`up` overflows on a GPU too, which can spare a tensor between two elementwise nodes."""
    return model(
        """(float[4,16] x) => (float[4,16] y) {
            turn = MatMul(x, w)  positive = Abs(turn)  up = MatMul(positive, large)  y = MatMul(up, small)
        }""",
        w=noise(16, 16),
        large=np.full((16, 16), 5e3, np.float32),
        small=np.full((16, 16), 1e-3, np.float32),
    )


def spoiling(is_spoilt):
    """A runner that computes Abs for each Neg that `is_spoilt(node, graph)` picks."""

    def spoil(step):
        proto = onnx.load_from_string(step.model.content)
        for node in proto.graph.node:
            if node.op_type == "Neg" and is_spoilt(node, proto.graph):
                node.op_type = "Abs"
        return dataclasses.replace(step, model=PackedModel(proto.SerializeToString()))

    def runner(graph):
        program = dataclasses.replace(graph.program, steps=tuple(map(spoil, graph.program.steps)))
        return CpuRunner(TrtGraph(*graph.saved._replace(program=program)), name="Spoilt")

    return runner
