"""Find about the best few thousand of any number of scores.

TensorRT sorts many rows of 4,096 values at once, in 15 microseconds, but takes 15 milliseconds for one of 4 million.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import onnx_ir as ir

from trtkit.nms.operands import NONE
from trtkit.onnx.ops import Ops

_LONGEST_ROW = 4096
_FEWEST_FROM_A_ROW = 16


class Shortlist(NamedTuple):
    scores: ir.Value  # [batch, count]
    places: ir.Value  # where each lies in the input
    cut: ir.Value  # [batch, 1]: no score that was left out is above this


def shortlist(op: Ops, scores: ir.Value, count: int, typical_size: int) -> Shortlist:
    """`scores` is [batch, size]. The result holds for any size, and is fastest near the typical one."""
    last = op.Sub(op.size(scores, 1), 1)
    places, cut = None, op.value(NONE)
    for rows, kept in _rounds(typical_size, count):
        scores, chosen, worst = _best_of_each_row(op, scores, rows, kept)
        places = chosen if places is None else op.GatherElements(places, chosen, axis=1)
        cut = op.Max(cut, worst)
    return Shortlist(scores, op.Min(places, last), cut)


def _rounds(size: int, count: int) -> list[tuple[int, int]]:
    rounds = []
    while size > _LONGEST_ROW:
        # A prime stride spreads neighbouring anchors, and the boxes of one class, evenly over the rows.
        rows = next(n for n in itertools.count(math.ceil(size / _LONGEST_ROW)) if _is_prime(n))
        kept = max(min(_LONGEST_ROW // rows, count), _FEWEST_FROM_A_ROW)
        rounds.append((rows, kept))
        size = rows * kept
    return [*rounds, (1, count)]


def _best_of_each_row(op: Ops, scores: ir.Value, rows: int, kept: int) -> tuple[ir.Value, ir.Value, ir.Value]:
    size = op.size(scores, 1)
    length = op.Max(op.Div(op.Add(size, rows - 1), rows), kept)
    padded = op.Pad(scores, op.vector(0, 0, 0, op.Sub(op.Mul(length, rows), size)), NONE)
    dealt = op.Transpose(op.Reshape(padded, [0, -1, rows]), perm=[0, 2, 1])
    best, columns = op.TopK(dealt, [kept], axis=2, outputs=2)
    places = op.Min(op.Add(op.Mul(columns, rows), [[row] for row in range(rows)]), op.Sub(size, 1))
    worst = op.ReduceMax(op.Gather(best, kept - 1, axis=2), axes=[1])
    return op.Reshape(best, [0, rows * kept]), op.Reshape(places, [0, rows * kept]), worst


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
