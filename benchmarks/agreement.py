"""How well each precision agrees with FP32 on trained models, beside ONNX Runtime's converter and quantizer.

    python -m benchmarks.agreement FOLDER [--models NAME ...] [--rows PATTERN]

`benchmarks.agreement_inputs` writes the folder. A classifier's top-1 is its class. An encoder's is the sentence's
nearest neighbour among the others, by the cosine of their mean token.
"""

from __future__ import annotations

import argparse
import logging
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from trtkit import ConvertPrecision, CpuRunner, CreateTrtGraph, OnnxRunner, Runner, ShapeRange
from trtkit.folding.propagate import Propagation
from trtkit.graph.flops import count_flops
from trtkit.onnx.editing import editable_copy, is_op
from trtkit.onnx.packing import pack
from trtkit.precision.emulation import emulated

MODELS = ("resnet50", "minilm-onnx", "t5-small-encoder")
LENGTHS = ShapeRange((1, 1), (1, 24), (1, 128))
Feeds = list[dict[str, np.ndarray]]
Made = tuple[Runner, float | None]  # and the share of its arithmetic in 8 bits


def converted(model: onnx.ModelProto, data: Feeds | None, precision: str) -> Made:
    shapes = {value.name: LENGTHS for value in model.graph.input if value.type.tensor_type.shape.dim[1].dim_param}
    graph = CreateTrtGraph(model, precision, data=data, input_shapes=shapes)()
    assert not graph.report.fallbacks, graph.report
    return CpuRunner(graph), graph.report.precision_shares.get(precision, 0) if "8" in precision else None


def as_onnx(model: onnx.ModelProto, data: Feeds) -> Made:
    """Rounded as CpuRunner would: left to itself, ONNX Runtime computes FP16 in FP32."""
    copy = editable_copy(model)
    Propagation(copy).run({name: array.shape for name, array in data[0].items()})
    flops = {node: count_flops(node, lambda value: value) for node in copy.graph}
    share = sum(count for node, count in flops.items() if _is_quantised(node)) / sum(flops.values())
    Propagation(copy := editable_copy(model)).run({value.name: value.shape for value in copy.graph.inputs})
    return OnnxRunner(onnx.load_from_string(emulated(pack(copy), "FP16").content)), share or None


def _is_quantised(node: ir.Node) -> bool:
    is_product = is_op(node, "Conv", "MatMul", "Gemm")
    return is_product and all(is_op(value.producer(), "DequantizeLinear") for value in node.inputs[:2])


def ort_int8(model: onnx.ModelProto, data: Feeds, **options: object) -> Made:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "target.onnx")
        onnx.save(onnx.version_converter.convert_version(model, max(model.opset_import[0].version, 13)), source)
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        quantization.quantize_static(
            source, target, SimpleNamespace(get_next=partial(next, iter(data), None)), **options
        )
        return as_onnx(onnx.load(target), data)


def rows(model: onnx.ModelProto, data: Feeds) -> Iterator[tuple[str, Callable[[], Made]]]:
    yield "FP16", partial(converted, model, None, "FP16")
    yield "FP16, ONNX Runtime", lambda: as_onnx(convert_float_to_float16(_copy(model), keep_io_types=True), data)
    for precision in ("BF16", "FP8", "INT8"):
        yield precision, partial(converted, model, data, precision)
    if any(node.op_type == "Conv" for node in model.graph.node):
        yield "INT8, ConvertPrecision", lambda: as_onnx(ConvertPrecision(model, "INT8", data=data)(), data)
    yield "INT8, ONNX Runtime's default", partial(ort_int8, model, data)
    products = ["Conv", "MatMul", "Gemm"]
    # Its outputs stay floats, and each layer has a pair of its own, as with trtkit; its ranges may be asymmetric.
    extra = {"OpTypesToExcludeOutputQuantization": products, "MatMulConstBOnly": True}
    tuned = {"per_channel": True, "op_types_to_quantize": products, "extra_options": extra}
    yield "INT8, ONNX Runtime tuned", partial(ort_int8, model, data, **tuned)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.load_from_string(model.SerializeToString())


def answers(runner: Runner, feeds: Feeds) -> list[np.ndarray]:
    """An encoder's without its padding."""
    with runner:
        outputs = [next(iter(runner.infer(feed).values()))[0].astype(float) for feed in feeds]
    masks = (feed.get("attention_mask") for feed in feeds)
    return [output if mask is None else output[mask[0] > 0] for output, mask in zip(outputs, masks, strict=True)]


def top_1(outputs: list[np.ndarray]) -> np.ndarray:
    if outputs[0].ndim == 1:
        return np.argmax(outputs, axis=1)
    means = np.array([output.mean(axis=0) for output in outputs])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return np.argmax(np.nan_to_num(means @ means.T) - 2 * np.eye(len(means)), axis=1)


def cells(reference: list[np.ndarray], outputs: list[np.ndarray]) -> list[str]:
    pairs = zip(reference, outputs, strict=True)
    cosines = np.nan_to_num([np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])  # 0 for zeros
    broken = sum(not np.isfinite(output).all() for output in outputs)
    unchanged = np.mean(top_1(reference) == top_1(outputs))
    return [str(broken), f"{np.min(cosines):.5f}", f"{np.mean(cosines):.5f}", f"{unchanged:.1%}"]


def load(folder: Path) -> Feeds:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rows", default="")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    np.seterr(invalid="ignore")
    print("| model | precision | NaN or Inf | least cosine | mean cosine | top-1 unchanged | in 8 bits | seconds |")
    print("| --- " * 8 + "|")
    for name in options.models:
        model = onnx.load(options.folder / name / "model.onnx")
        data, feeds = (load(options.folder / name / purpose) for purpose in ("calibration", "evaluation"))
        reference = answers(OnnxRunner(model), feeds)
        for title, make in rows(model, data):
            if re.search(options.rows, title):
                began, (runner, share) = time.monotonic(), make()
                found = [*cells(reference, answers(runner, feeds)), "" if share is None else f"{share:.1%}"]
                print("|", " | ".join([name, title, *found, f"{time.monotonic() - began:.0f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
