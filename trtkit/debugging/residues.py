"""Find the tensors that are zero but for rounding, such as the mean of centred values in a layer normalisation.

No two implementations agree on one, however right both are. So it is no divergence, unless it harms what reads it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from trtkit.compare.allowance import rounding_share

if TYPE_CHECKING:
    from trtkit.debugging.exposing import Tensor

_ADDING = ("Add", "AddV2", "AddN", "BiasAdd", "Sub", "Sum", "Mean")
_CANCELLING = (*_ADDING, "ReduceSum", "ReduceMean", "AvgPool", "AveragePool", "GlobalAveragePool")


class Peaks(NamedTuple):
    """The largest magnitudes in a tensor."""

    reference: float
    error: float


def harmless_residues(
    tensors: Sequence[Tensor], faulty: Collection[str], peaks: Mapping[str, Peaks], fed: float, precision: str
) -> set[str]:
    """Among the faulty inner tensors.

    Args:
        tensors: In running order, and then the model's outputs.
        fed: The largest magnitude in the feeds.
    """
    failing = [tensor for tensor in tensors if tensor.name in faulty]
    if not any(tensor.op in _CANCELLING for tensor in failing):
        return set()
    operands = {tensor.name: _operands(tensor, tensors) for tensor in failing}
    residues: set[str] = set()
    for tensor in failing:
        if tensor.bit and math.isfinite((own := peaks[tensor.name]).error):
            scale = max((peaks[name].reference for name in operands[tensor.name]), default=fed)
            cancels = own.reference <= rounding_share("FP32") * scale and own.error <= rounding_share(precision) * scale
            inherited = [name in residues for name in operands[tensor.name]]
            follows = any(inherited) and (all(inherited) or tensor.op == "Mul")
            residues |= {tensor.name} if follows or (cancels and tensor.op in _CANCELLING) else set()

    # What a faulty reader got from residues is their harm, unless its fault has another source.
    for tensor in reversed(failing):
        read = residues.intersection(operands[tensor.name])
        if read and tensor.name not in residues:
            inherits = any(name in faulty for name in operands[tensor.name] - residues)
            outgrows = tensor.op in _ADDING and peaks[tensor.name].error > 2 * sum(peaks[name].error for name in read)
            residues -= set() if inherits or outgrows else read
    return residues


def _operands(tensor: Tensor, tensors: Sequence[Tensor]) -> set[str]:
    """The nearest of `tensors` that it is made from."""
    found, left = set(), tensor.lineage & ~tensor.bit
    for other in reversed(tensors):
        if other.bit & left:
            found.add(other.name)
            left &= ~other.lineage
    return found
