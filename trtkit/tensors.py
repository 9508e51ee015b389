"""Tensor names, types and shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from trtkit.errors import OptionError, TrtkitError, suggestion

T = TypeVar("T")
Array = NDArray[Any]
Arrays = dict[str, Array]
Tensors = dict[str, Any]  # each a NumPy array or a GpuArray
Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's type and shape.

    Attributes:
        dtype: A NumPy dtype, or anything that `numpy.dtype` takes.
        shape: A tuple, with `None` for an unknown size; or `None` for an unknown rank.
    """

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"

    def admits(self, shape: Shape) -> bool:
        """Whether an array of this shape fits."""
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            size in (None, actual) for size, actual in zip(self.shape, shape, strict=True)
        )


@dataclass(frozen=True)
class ShapeRange:
    """Every shape from `min` to `max`, size by size. The engine is tuned for `opt`."""

    min: Shape
    opt: Shape
    max: Shape

    def __post_init__(self) -> None:
        for corner in ("min", "opt", "max"):
            object.__setattr__(self, corner, as_shape(getattr(self, corner), f"ShapeRange's {corner}"))
        if not len(self.min) == len(self.opt) == len(self.max):
            raise OptionError(f"{self!r} mixes ranks. Give min, opt and max the same number of sizes.")
        if self.opt not in self:
            raise OptionError(f"{self!r} is out of order. Every size needs min <= opt <= max.")

    @classmethod
    def covering(cls, shapes: Sequence[Shape]) -> ShapeRange:
        """The narrowest range that holds these shapes of one rank, tuned for the first."""
        axes = list(zip(*shapes, strict=True))
        return cls(tuple(map(min, axes)), shapes[0], tuple(map(max, axes)))

    def __contains__(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        sizes = (f"{a}" if a == b else f"{a}..{b}" for a, b in zip(self.min, self.max, strict=True))
        return f"[{', '.join(sizes)}]"

    @property
    def fixed(self) -> tuple[int | None, ...]:
        """The shape, with `None` for each size that varies."""
        return tuple(a if a == b else None for a, b in zip(self.min, self.max, strict=True))


def as_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        import ml_dtypes  # noqa: F401 (teaches NumPy the names of bfloat16 and the like, but is slow to import)

        return np.dtype(dtype)


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy has it only through ml_dtypes."""
    return dtype.type.__module__ == "ml_dtypes"


def limits_of(dtype: np.dtype[Any], kind: Literal["iinfo", "finfo"]) -> Any:
    """NumPy's `iinfo` or `finfo`, also of bfloat16, int4 and the like. Raises `ValueError` for the other kind."""
    if not is_foreign(dtype):
        return getattr(np, kind)(dtype)
    import ml_dtypes

    return getattr(ml_dtypes, kind)(dtype)


def format_shape(shape: Iterable[int | None] | None) -> str:
    if shape is None:
        return "[any rank]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def as_shape(sizes: Iterable[SupportsIndex], what: str) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        shape = None
    if shape is None or any(size < 0 for size in shape):
        raise OptionError(
            f"{what} must be a shape of whole numbers such as (1, 224, 224, 3), not {sizes!r}. "
            "For a size that varies, use ShapeRange(min, opt, max)."
        )
    return shape


def public_name(name: str) -> str:
    """A tensor's name as users see it."""
    return name.removesuffix(":0")


def by_public_name(mapping: Mapping[str, T], what: str, error: type[TrtkitError] = OptionError) -> dict[str, T]:
    """A copy of a mapping that users wrote, without the optional `:0` on its names."""
    if not isinstance(mapping, Mapping):
        raise error(f"{what} must be a dict keyed by tensor name, not {type(mapping).__name__}.")
    renamed: dict[str, T] = {}
    for name, value in mapping.items():
        if not isinstance(name, str):
            raise error(f"{what} must be keyed by tensor name, but has the key {name!r}.")
        if (public := public_name(name)) in renamed:
            raise error(f"{what} names {public!r} twice, with and without ':0'. Keep one.")
        renamed[public] = value
    return renamed


def as_names(names: str | Iterable[str], what: str) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats."""
    found = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) and name for name in found):
        raise OptionError(f"{what} must be a name or a list of names, not {names!r}.")
    return tuple(dict.fromkeys(found))


def as_tensor_names(names: str | Iterable[str] | None, what: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not (found := as_names(names, what)):
        raise OptionError(f"{what} is empty. Name at least one tensor, or leave the option out.")
    return tuple(dict.fromkeys(map(public_name, found)))


def check_input_names(
    names: Iterable[str], inputs: Collection[str], what: str, error: type[TrtkitError] = OptionError
) -> None:
    for name in names:
        if name not in inputs:
            raise error(f"{what} names {name!r}, which is not an input. {suggestion(name, inputs)}")


def as_count(value: SupportsIndex, what: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or operator.index(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return operator.index(value)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise OptionError(f"{name} must be True or False, not {value!r}.")


def check_number(value: object, name: str, least: float = 0, most: float = math.inf) -> None:
    """`None` stands for the default, and passes."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if value is not None and not (real and least <= value <= most):  # type: ignore[operator]
        bounds = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise OptionError(f"{name} must be a finite number {bounds}, not {value!r}.")
