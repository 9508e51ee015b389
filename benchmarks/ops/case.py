"""One call of an op, and the values to call it on."""

import dataclasses
import functools
import itertools
import linecache
from collections.abc import Callable

import numpy as np

INTEGERS = ("uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """An answer may be off by `tolerance * (abs(right) + floor)`. Sizes that differ between `feeds` are open."""

    name: str
    function: Callable
    feeds: list[tuple[np.ndarray, ...]]
    tolerance: float
    floor: float
    reference: Callable | None  # where TensorFlow's CPU has no kernel


def case(function, *operands, label=None, tolerance=1e-4, floor=0.1, reference=None, **options):
    """An operand is an array, or a list with one for each feed. `options` go to `function`."""
    turns = max(len(operand) if isinstance(operand, list) else 1 for operand in operands)
    feeds = [tuple(np.asarray(x[turn] if isinstance(x, list) else x) for x in operands) for turn in range(turns)]
    words = [f"{arrays[0].dtype}{shape_of(arrays)}".replace("None", "?") for arrays in zip(*feeds, strict=True)]
    words += [f"{key}={_brief(value)}" for key, value in options.items()]
    words += ["empty"] * any(not array.size for feed in feeds for array in feed)
    name = f"{label or _brief(function)}({', '.join(words)})"
    reference = reference and functools.partial(reference, **options)
    return Case(name, functools.partial(function, **options), feeds, tolerance, floor, reference)


def shape_of(arrays):
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(x.shape for x in arrays), strict=True)]


def _brief(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}" if value.size > 4 else value.tolist()
    if (name := getattr(value, "__name__", value)) == "<lambda>":
        line = linecache.getline(value.__code__.co_filename, value.__code__.co_firstlineno)
        return f"<{line.partition(': ')[2].strip().rstrip(',')}>"
    return name


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def values(*shape, dtype="float32", seed=0):
    """Eighths, whose products are exact even in TF32, or small whole numbers. Ties are frequent."""
    whole = np.random.default_rng([seed, *shape]).integers(-16, 17, shape)
    kind = np.dtype(dtype).kind
    return np.asarray({"f": whole / 8, "u": abs(whole), "b": whole > 0}.get(kind, whole)).astype(dtype)


def sizes(*shapes, **options):
    """The first shape as a fixed one, then all as an open one."""
    return [values(*shapes[0], **options), [values(*shape, **options) for shape in shapes]]


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        sizes = [0, 1e-20, 1e-7, 1e-3, 0.3, 0.5, 1, 1.5, 2.5, 5, 9, 20, 80, 100, 1e4, 1e10, 1e30, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-size for size in sizes[1:]), np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    wanted = [0, 1, 2, 3, 7, 100, 200, 2**24 + 1, 2**31 + 5, 2**32 + 1, 2**53 + 1, 2**53 + 2, limits.max]
    return np.array([x for x in sorted({*wanted, *(-x for x in wanted)}) if limits.min <= x <= limits.max], dtype)


def pairs(left, right=None):
    return [array.ravel() for array in np.meshgrid(left, left if right is None else right)]


def ints(*items, dtype="int32"):
    return np.array(items, dtype)
