"""Arithmetic on sizes that are known only at run time, enough to prove them equal or bounded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from trtkit.onnx.ops import Ops

_MOST_PROOF_STEPS = 24


@dataclass(eq=False)
class Unknown:
    """An integer that either follows from the inputs' shapes, or depends on their data."""

    compute: Callable[[Ops], ir.Value]  # as an int64 scalar
    low: float = -math.inf
    high: float = math.inf
    by_data: bool = False
    capacity: Size | None = None  # if it depends on the data, a bound that does not
    at_most: tuple[Size, ...] = ()
    _value: ir.Value | None = None

    def value(self, op: Ops) -> ir.Value:
        self._value = self._value or self.compute(op)
        return self._value


class Size:
    """A whole number plus multiples of unknowns."""

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Unknown, int]] = ()) -> None:
        self.constant = constant
        summed: dict[Unknown, int] = {}
        for unknown, factor in terms:
            summed[unknown] = summed.get(unknown, 0) + factor
        self.terms = {unknown: factor for unknown, factor in summed.items() if factor}
        self.low = constant + sum(f * (u.low if f > 0 else u.high) for u, f in self.terms.items())
        self.high = constant + sum(f * (u.high if f > 0 else u.low) for u, f in self.terms.items())
        self.by_data = any(unknown.by_data for unknown in self.terms)

    @classmethod
    def of(cls, number: Size | Unknown | int) -> Size:
        if isinstance(number, Unknown):
            return cls(int(number.low)) if number.low == number.high else cls(0, [(number, 1)])
        return number if isinstance(number, Size) else cls(int(number))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Size):
            return not self.terms and self.constant == other
        return (self.constant, self.terms) == (other.constant, other.terms)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items()))) if self.terms else hash(self.constant)

    def __add__(self, other: Size | int) -> Size:
        other = Size.of(other)
        return Size(self.constant + other.constant, [*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Size | int) -> Size:
        return self + Size.of(other).times(-1)

    def times(self, factor: int) -> Size:
        return Size(self.constant * factor, [(unknown, own * factor) for unknown, own in self.terms.items()])

    @property
    def fixed(self) -> int | None:
        return None if self.terms else self.constant

    def at_most(self, other: Size | int) -> bool:
        """Whether that is proved for every input, by putting bounds in the place of unknowns."""
        rooms = [Size.of(other) - self]
        for room in itertools.islice(rooms, _MOST_PROOF_STEPS):  # the list grows meanwhile
            if room.low >= 0:
                return True
            for unknown, factor in room.terms.items():
                if factor < 0 and len(rooms) < _MOST_PROOF_STEPS:
                    rooms += (room + (bound - Size.of(unknown)).times(factor) for bound in unknown.at_most)
        return False

    @property
    def capacity(self) -> Size | None:
        """The most that it can be, in terms of the inputs' shapes alone."""
        result = Size(self.constant)
        for unknown, factor in self.terms.items():
            extreme = unknown.high if factor > 0 else unknown.low
            if not unknown.by_data:
                result += Size.of(unknown).times(factor)
            elif math.isfinite(extreme):
                result += int(extreme) * factor
            elif factor > 0 and unknown.capacity is not None:
                result += unknown.capacity.times(factor)
            else:
                return None
        return result

    def value(self, op: Ops) -> ir.Value:
        """As an int64 scalar."""
        result = op.value(self.constant) if self.constant or not self.terms else None
        for unknown, factor in self.terms.items():
            term = unknown.value(op) if factor == 1 else op.Mul(unknown.value(op), factor)
            result = term if result is None else op.Add(result, term)
        assert result is not None
        return result


class Algebra:
    """The operations that make a new unknown. The same operands always give the same one."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Size] = {}

    def min(self, a: Size | int, b: Size | int) -> Size:
        a, b = Size.of(a), Size.of(b)
        if a.at_most(b) or b.at_most(a):
            return a if a.at_most(b) else b
        capacities = [capacity for capacity in (a.capacity, b.capacity) if capacity is not None]
        capacity = self.min(capacities[0], capacities[-1]) if capacities and (a.by_data or b.by_data) else None
        return self._new("Min", a, b, min(a.low, b.low), min(a.high, b.high), capacity, at_most=(a, b))

    def max(self, a: Size | int, b: Size | int) -> Size:
        a, b = Size.of(a), Size.of(b)
        if a.at_most(b) or b.at_most(a):
            return b if a.at_most(b) else a
        return self._new("Max", a, b, max(a.low, b.low), max(a.high, b.high), self._larger_capacity(a, b))

    def product(self, factors: Iterable[Size]) -> Size:
        result = Size(1)
        for factor in factors:
            result = self._multiply(result, factor)
        return result

    def divide(self, a: Size, b: Size) -> Size:
        """Rounded towards zero."""
        if b.fixed and not any(number % b.fixed for number in (a.constant, *a.terms.values())):
            return Size(a.constant // b.fixed, [(unknown, factor // b.fixed) for unknown, factor in a.terms.items()])
        if a.low < 0 or b.low < 0:
            return self._new("Div", a, b, -math.inf, math.inf, None)
        if a.fixed is not None and b.fixed:
            return Size(a.fixed // b.fixed)
        high = a.high // max(b.low, 1) if math.isfinite(a.high) else math.inf
        capacity = a.capacity and a.by_data and self.divide(a.capacity, Size(1) if b.by_data else b)
        return self._new("Div", a, self.max(b, 1), 0, high, capacity or None)

    def either(self, condition: Size, a: Size, b: Size) -> Size:
        """`a` where the condition is 1, and `b` where it is 0."""
        if condition.fixed is not None or a == b:
            return b if condition == 0 else a
        unknown = Unknown(
            lambda op: op.Where(op.Greater(condition.value(op), 0), a.value(op), b.value(op)),
            *(min(a.low, b.low), max(a.high, b.high)),
            by_data=condition.by_data or a.by_data or b.by_data,
            capacity=self._larger_capacity(a, b, even_by_shape=True),
        )
        return self._made.setdefault((condition, a, b), Size.of(unknown))

    def _larger_capacity(self, a: Size, b: Size, *, even_by_shape: bool = False) -> Size | None:
        if not (a.by_data or b.by_data or even_by_shape) or a.capacity is None or b.capacity is None:
            return None
        return self.max(a.capacity, b.capacity)

    def _multiply(self, a: Size, b: Size) -> Size:
        if a.fixed is not None or b.fixed is not None:
            return b.times(a.constant) if a.fixed is not None else a.times(b.constant)
        if a.low < 0 or b.low < 0:
            return self._new("Mul", a, b, -math.inf, math.inf, None)
        bounded = (a.by_data or b.by_data) and a.capacity is not None and b.capacity is not None
        capacity = self._multiply(a.capacity, b.capacity) if bounded else None  # type: ignore[arg-type]
        return self._new("Mul", a, b, a.low * b.low, a.high * b.high, capacity)

    def _new(
        self,
        op_type: str,
        a: Size,
        b: Size,
        low: float,
        high: float,
        capacity: Size | None,
        at_most: tuple[Size, ...] = (),
    ) -> Size:
        def compute(op: Ops) -> ir.Value:
            return op.node(op_type, a.value(op), b.value(op))

        unknown = Unknown(compute, low, high, a.by_data or b.by_data, capacity, at_most)
        return self._made.setdefault((op_type, (a, b) if op_type == "Div" else frozenset((a, b))), Size.of(unknown))
