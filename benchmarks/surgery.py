"""Time `FoldConstants` beside Polygraphy's `fold_constants`: python -m benchmarks.surgery [--others] [MODEL.onnx ...]

Fails unless, on every model, trtkit is three times as fast, leaves no more nodes, and keeps the answers.
`benchmarks.trained_export` and `benchmarks.detector_export` write such models. Without any, two from Keras are used.
`--others` times the other five loaders instead.
"""

import argparse
import gc
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from polygraphy.backend.onnx import fold_constants
from polygraphy.logger import G_LOGGER

import trtkit

TARGET = 3
_OPEN_SIZE = 320  # of an image, where the model leaves it open


def seconds(contenders, rounds):
    """The median wall and CPU time of each, and its result. They take turns, and the first round warms up."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            results.pop(name, None)
            gc.collect()
            wall, cpu = time.perf_counter(), time.process_time()
            results[name] = work()
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    return {name: [*map(statistics.median, zip(*times[name][1:], strict=True)), results[name]] for name in times}


def count_nodes(model):
    """In bodies and functions too. A `Constant` computes nothing, and does not count."""

    def count(nodes):
        bodies = (attribute.g.node for node in nodes for attribute in node.attribute if attribute.HasField("g"))
        return sum(node.op_type != "Constant" for node in nodes) + sum(map(count, bodies))

    return sum(count(holder.node) for holder in (model.graph, *model.functions))


def sample_feed(model, path):
    """The real input beside the model, if there is one."""
    if path is not None and (saved := path.with_name("feed0.npz")).exists():
        return dict(np.load(saved))
    with trtkit.OnnxRunner(model) as runner:
        shapes = {
            name: tuple(size or (_OPEN_SIZE if axis else 1) for axis, size in enumerate(spec.shape))
            for name, spec in runner.inputs.items()
        }
        return trtkit.DataLoader(shapes=shapes, inputs=runner.inputs)[0]


def same_answers(model, folded, feed):
    """With ONNX Runtime's own rewrites off, so that the answers must be equal bit for bit."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    before, after = (
        onnxruntime.InferenceSession(m.SerializeToString(), options).run(None, feed) for m in (model, folded)
    )
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(before, after, strict=True))


def fold(name, model, feed, rounds):
    contenders = {"rival": lambda: fold_constants(model), "own": lambda: trtkit.FoldConstants(model)()}
    (rival_wall, rival_cpu, rival), (wall, cpu, own) = seconds(contenders, rounds).values()
    nodes, same = [count_nodes(m) for m in (model, rival, own)], same_answers(model, own, feed)
    print(
        f"| {name} | {model.ByteSize() / 1e6:.0f} | {' | '.join(map(str, nodes))} | {rival_wall:.3f} | {wall:.3f} "
        f"| {rival_wall / wall:.1f} | {rival_cpu / cpu:.1f} | {'equal' if same else 'DIFFERENT'} |",
        flush=True,
    )
    return same and nodes[2] <= nodes[1] and min(rival_wall / wall, rival_cpu / cpu) >= TARGET


def others(name, model, feed, rounds):
    middle = model.graph.node[len(model.graph.node) // 2].output[0]
    shapes = {name: array.shape for name, array in feed.items()}
    contenders = {
        "InferShapes": lambda: trtkit.InferShapes(model)(),
        "SetInputShapes": lambda: trtkit.SetInputShapes(model, shapes)(),
        "MarkOutputs": lambda: trtkit.MarkOutputs(model, middle)(),
        "ExtractSubgraph": lambda: trtkit.ExtractSubgraph(model, outputs=middle)(),
        "EditGraph": lambda: trtkit.EditGraph(model, lambda _: None)(),
    }
    times = (f"{loader} {wall:.3f} s ({cpu:.3f})" for loader, (wall, cpu, _) in seconds(contenders, rounds).items())
    print(name, *times, sep="  ", flush=True)
    return True


def spelled_out_blocks(blocks):
    """As exporters write them: each weight is made by a few nodes, and each reshape asks for the batch."""
    lines, rng = [], np.random.default_rng(0)
    for i in range(blocks):
        lines += [
            f"half{i} = Constant<value=float {{0.5}}>() t{i} = Transpose(w{i}) k{i} = Mul(t{i}, half{i})",
            f"m{i} = MatMul(x{i}, k{i}) s{i} = Shape(m{i}) n{i} = Gather(s{i}, first) u{i} = Unsqueeze(n{i}, axes)",
            f"to{i} = Concat<axis=0>(u{i}, rest) r{i} = Reshape(m{i}, to{i}) x{i + 1} = Tanh(r{i})",
        ]
    ends = f"(float[2,64] x0) => (float[2,64] x{blocks}) <int64 first={{0}}, int64[1] axes={{0}}, int64[1] rest={{-1}}>"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {ends} {{ {" ".join(lines)} }}')
    for i in range(blocks):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(rng.normal(0, 0.3, (64, 64))), f"w{i}"))
    return model


def models(paths):
    yield "made-up blocks", spelled_out_blocks(100), None
    for path in paths:
        yield path.parent.name if path.stem == "model" else path.stem, trtkit.LoadOnnx(path)(), path
    if not paths:
        import keras

        for name in ("MobileNetV2", "ResNet50"):
            yield name, trtkit.OnnxFromTf(getattr(keras.applications, name)(weights=None))(), None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--others", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    G_LOGGER.module_severity = G_LOGGER.ERROR
    onnxruntime.set_default_logger_severity(3)
    if not arguments.others:
        print(
            "| model | MB | nodes | Polygraphy leaves | trtkit leaves | its s | trtkit's s | wall x | CPU x | answers |"
        )
    measure = others if arguments.others else fold
    met = [measure(name, m, sample_feed(m, path), arguments.rounds) for name, m, path in models(arguments.models)]
    sys.exit(0 if all(met) else f"The target is missed on {met.count(False)} of {len(met)} models.")
