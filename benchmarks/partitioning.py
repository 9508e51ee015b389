"""Time a dry run of large graphs in which one node in 40 cannot go to TensorRT.

python -m benchmarks.partitioning [NODES ...]
"""

import random
import sys
import time

import onnx
from onnx import helper

from trtkit import CreateTrtGraph

# One that TensorRT lacks, one whose attribute its parser rejects, and one that is excluded.
UNSUPPORTED = [("Det", {}), ("Mod", {"fmod": 0}), ("Softsign", {})]


def scattered(count: int, chains: int = 8) -> onnx.ModelProto:
    """Chains that now and then read each other."""
    rng, ends, nodes = random.Random(0), ["x"] * chains, []

    def add(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [name := f"n{len(nodes)}"], name, **attributes))
        return name

    while len(nodes) < count:
        chain, draw = rng.randrange(chains), rng.random()
        if draw < 1 / 40:
            op_type, attributes = rng.choice(UNSUPPORTED)
            odd = add(op_type, *[ends[chain]] * (1 + (op_type == "Mod")), **attributes)
            ends[chain] = add("Add", odd, ends[chain])
        elif draw < 0.1:
            ends[chain] = add("Add", ends[chain], rng.choice(ends))
        else:
            ends[chain] = add(rng.choice(["Tanh", "Sigmoid", "Neg"]), ends[chain])
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 4]) for name in ("x", add("Sum", *ends)))
    graph = helper.make_graph(nodes, "scattered", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        loader = CreateTrtGraph(scattered(count), exclude=["Softsign"])
        start = time.perf_counter()
        report = loader.dry_run()
        seconds = time.perf_counter() - start
        print(f"{count} nodes, {len(report.fallbacks)} outside, {len(report.segments)} segments: {seconds:.1f} s")
