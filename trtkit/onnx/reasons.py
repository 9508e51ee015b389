"""The kinds of reason for leaving a node out that advice tells apart. `{}` stands for a detail.

A reason stays text, since it travels in models and saved files. So rewording one here loses its kind in older files.
"""

from __future__ import annotations

import re

DECODES = "ONNX cannot decode files or records"
TABLE = "ONNX has no lookup tables"
STRINGS = "only TensorFlow works on strings of bytes"
NO_KERNEL = "ONNX Runtime has no exact {} of {}"
DOUBLE = "TensorRT would compute float64 in float32"
BRANCH = "TensorRT can get a branch wrong on tensors whose size varies; a fixed shape avoids this"

SMALL = "its segment is smaller than minimum_segment_size={}"
UNPLANNED = "the shape of its input is known only at run time"
EXCLUDED = "excluded by {}"
SHARES_UNIT = "it shares a loop, a branch or a value that only TensorFlow has with {}"
SHARES_TYPE = "it shares a tensor of a type that TensorRT lacks with an op on TensorFlow"
UNRANKED = "the rank of its input from TensorFlow is unknown"
RAGGED = "it prepares a ragged or sparse tensor from TensorFlow"
OPEN_SIZE = "it prepares a tensor from TensorFlow whose size is still open"
BOOKKEEPING = "it only computes sizes or indices for TensorFlow's ops"
# Those of nodes that are not at fault themselves.
CONSEQUENCES = (SMALL, UNPLANNED, EXCLUDED, SHARES_UNIT, SHARES_TYPE, UNRANKED, RAGGED, OPEN_SIZE, BOOKKEEPING)


def is_of(reason: str, *kinds: str) -> bool:
    return any(re.fullmatch(".*".join(map(re.escape, kind.split("{}"))), reason) for kind in kinds)
