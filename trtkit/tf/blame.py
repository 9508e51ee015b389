"""Find the ops that a translation fails on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtkit.tf.cutting import Cutter
from trtkit.tf.screening import Faults
from trtkit.tf.translation import UntranslatableError
from trtkit.tf.units import Unit


def blame(
    cutter: Cutter, units: Sequence[Unit], error: UntranslatableError, attempt: Callable[[Sequence[Unit]], object]
) -> Faults:
    """At least one op of `units`: those that the error names, or else the end of the shortest run that fails."""
    if faults := named_by(cutter, units, error):
        return faults
    good, bad = 0, len(units)
    while bad - good > 1:
        try:
            attempt(units[: (cut := (good + bad) // 2)])
            good = cut
        except UntranslatableError as shorter:
            bad, error = cut, shorter
    ops = units[bad - 1].ops
    return named_by(cutter, [units[bad - 1]], error) or dict.fromkeys((op.name for op in ops), str(error))


def named_by(cutter: Cutter, units: Sequence[Unit], error: UntranslatableError) -> Faults:
    """Functions may use the same names, so a name with no op counts only if one op holds it."""
    holders: dict[str, list[tuple[str, str]]] = {}
    for op in (op for unit in units for op in unit.ops):
        for node in cutter.members(op.name):
            holders.setdefault(node.name, []).append((op.name, node.op))
    faults: Faults = {}
    for name, kind, reason in error.suspects:
        found = [holder for holder, op_type in holders.get(name, ()) if kind in (None, op_type)]
        if kind is not None or len(set(found)) == 1:
            faults |= dict.fromkeys(found, reason)
    return faults
