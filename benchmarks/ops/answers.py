"""Hold a runner against TensorFlow's answers. A tensor is named after its case's number, as in `y3_0`."""

import numpy as np


def wrong_cases(runner, feeds, answers, limits, slack=0):
    """What is wrong, by case number. `limits` has each case's tolerance and floor; `slack` widens them for TF32."""
    found = {}
    with runner:
        for feed, expected in zip(feeds, answers, strict=True):
            actual = runner.infer(feed)
            for name, right in expected.items():
                number = int(name[1:].partition("_")[0])
                if fault := _difference(right, actual[name], *limits[number], slack):
                    found.setdefault(number, fault)
    return found


def _difference(right, given, tolerance, floor, slack):
    if (right.shape, right.dtype) != (given.shape, given.dtype):
        return f"gives {given.dtype}{list(given.shape)} for {right.dtype}{list(right.shape)}"
    if right.dtype.kind == "f":
        tolerance = max(tolerance, 4 * float(np.finfo(right.dtype).eps), slack if floor > 1 else 0)
        same = np.isclose(given.astype(float), right.astype(float), tolerance, tolerance * floor, equal_nan=True)
    else:
        same = _as_bytes(given) == _as_bytes(right)
    if np.all(same):
        return None
    at = np.flatnonzero(~np.asarray(same))
    return f"{len(at)} of {right.size} differ, as {given.flat[at[0]]!s} for {right.flat[at[0]]!s} at {at[0]}"


def _as_bytes(array):
    if array.dtype != object:
        return array
    return np.array([x.encode() if isinstance(x, str) else x for x in array.flat], object)
