"""Save what calibration found, and give it to the same model again."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.errors import FileError, brief, listing
from trtkit.files import atomic_write
from trtkit.fingerprint import fingerprint
from trtkit.onnx.editing import is_op
from trtkit.onnx.origins import chief_origin
from trtkit.precision import marks
from trtkit.precision.quantization.layers import FLOATS, Layer, residual_of
from trtkit.precision.quantization.scales import Scale, Verdict, record, recorded_scales, verdict_on

_FORMAT = 1
_AGAIN = "Calibrate again, with data= and save_scales=."


def save_scales(model: ir.Model, known: ir.Model, precision: str, path: Path) -> None:
    """`known` is the model's annotated copy."""
    verdicts = {name: verdict_on(node) for name, (node, _) in _readers(model, known).items()}
    content = {
        "format": _FORMAT,
        "precision": precision,
        "weights": _digest(model),
        "nodes": {name: (verdict or Verdict()).to_json() for name, verdict in verdicts.items()},
        "tensors": {name: scale.to_json() for name, scale in recorded_scales(model).items()},
        "outside_fp16": marks.out_of_range_tensors(model),
    }
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode())


def load_scales(model: ir.Model, known: ir.Model, precision: str, path: Path) -> None:
    problem, readers = f"Cannot use the scales in {str(path)!r}", _readers(model, known)
    try:
        content = json.loads(read_scales(path))
        if content["format"] > _FORMAT:
            raise FileError(f"{problem}: they are of format {content['format']}. Upgrade trtkit.")
        if content["precision"] != precision:
            raise FileError(f"{problem}: they are for {content['precision']}, not {precision}. {_AGAIN}")
        if odd := sorted(readers.keys() ^ content["nodes"].keys()):
            raise FileError(
                f"{problem}: they are for another model or other names; only one has {listing(odd[:3])}. {_AGAIN}"
            )
        if content["weights"] != _digest(model):
            raise FileError(f"{problem}: the model's weights have changed since they were saved. {_AGAIN}")
        scales = {name: Scale.from_json(fields) for name, fields in content["tensors"].items()}
        verdicts = {node: Verdict(**content["nodes"][name]) for name, (node, _) in readers.items()}
        for node, layer in readers.values():
            if (tensor := verdicts[node].tensor) is not None and not _suits(scales[tensor], layer):
                raise FileError(f"{problem}: that of {tensor!r} is out of range or of the wrong size. {_AGAIN}")
        outside: dict[str, Any] = dict(content["outside_fp16"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FileError(f"{problem}: it is damaged or another kind of file ({brief(error)}). {_AGAIN}") from error
    record(model, scales, verdicts)
    marks.mark_out_of_range(model, outside)


def read_scales(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read the scales in {str(path)!r}: {error.strerror}. {_AGAIN}") from error


def _suits(scale: Scale, layer: Layer | None) -> bool:
    vectors = [vector for vector in (scale.mean, scale.gain) if vector is not None]
    if layer is not None and any(vector.shape != (len(layer.by_input(layer.stored)),) for vector in vectors):
        return False
    if scale.gain is not None and not (layer and layer.is_dense and scale.mean is not None and scale.gain.min() > 0):
        return False
    return 2**-14 <= scale.step <= 65504 and all(np.isfinite(vector).all() for vector in vectors)


def _readers(model: ir.Model, known: ir.Model) -> dict[str, tuple[ir.Node, Layer | None]]:
    """The nodes that calibration judges, by their names in the source model."""
    found, seen = {}, Counter[str]()
    for node, twin in zip(model.graph, known.graph, strict=True):
        if (layer := Layer.of(twin)) or residual_of(twin):
            seen[name := chief_origin(node).name] += 1
            found[name if seen[name] == 1 else f"{name}#{seen[name]}"] = node, layer
    return found


def _digest(model: ir.Model) -> str:
    """Of the float constants, whatever their names and their order, which an export may choose anew."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    tensors += [ir.convenience.get_const_tensor(node.outputs[0]) for node in model.graph if is_op(node, "Constant")]
    return fingerprint(sorted({fingerprint(t.numpy()) for t in tensors if t is not None and t.dtype in FLOATS}))
