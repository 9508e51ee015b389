"""Triton's `config.pbtxt`, for either back end."""

from __future__ import annotations

import re

from trtkit.errors import ConversionError
from trtkit.serving.ends import Ends
from trtkit.tensors import TensorSpec

CONFIG = "config.pbtxt"
_TYPES = {
    **{name: name.upper() for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "object": "STRING",
}
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"'} | {code: f"\\{code:03o}" for code in (*range(32), 127)}
_TEXT_OR_COMMENT = re.compile(r"""(["'])(\\.|(?!\1).)*\1|#.*""")


def config_text(name: str, ends: Ends, *, backend: str, max_batch_size: int, cpu: bool) -> str:
    lines = [f"name: {_quoted(name)}", f'backend: "{backend}"', f"max_batch_size: {max_batch_size}"]
    for side, specs in (("input", ends.inputs), ("output", ends.outputs)):
        for tensor, spec in specs.items():
            fields = f"data_type: {data_type(tensor, spec)} {_dims(spec, batched=max_batch_size > 0)}"
            lines.append(f"{side} {{ name: {_quoted(tensor)} {fields} }}")
    # Left to itself, Triton takes the CPU where it finds no GPU.
    lines.append(f"instance_group {{ kind: {'KIND_CPU' if cpu else 'KIND_GPU'} }}")
    if max_batch_size > 1:
        lines.append("dynamic_batching { }")
    return "".join(f"{line}\n" for line in lines)


def data_type(name: str, spec: TensorSpec) -> str:
    if spec.dtype.name not in _TYPES:
        raise ConversionError(
            f"Triton has no type for {name!r}, which is {spec.dtype}. Let the model take and give real numbers of "
            "8 to 64 bits (floats from 16), booleans or strings."
        )
    return f"TYPE_{_TYPES[spec.dtype.name]}"


def asks_for_cpu(config: str) -> bool:
    return "KIND_CPU" in _TEXT_OR_COMMENT.sub("", config)


def _dims(spec: TensorSpec, *, batched: bool) -> str:
    """Triton has no way to state a scalar, an unknown rank or a size of 0."""
    sizes = [-1] if spec.shape is None else [size or -1 for size in spec.shape[batched:]]
    return f"dims: {sizes or [1]}" + (" reshape { shape: [] }" if batched and not sizes else "")


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
