"""Choose the shapes of made-up feeds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from trtkit.data.inputs import Inputs, Planned
from trtkit.errors import OptionError
from trtkit.shape_plans import envelope
from trtkit.tensors import Shape, ShapeRange, TensorSpec

_UNKNOWN_IMAGE_SIDE = 224
_UNKNOWN_LENGTH = 16

Shapes = dict[str, Shape]


def are_values(ranges: Sequence[ShapeRange], spec: TensorSpec) -> bool:
    """Whether sizes that were given as an input's shape can only be the values of a shape tensor."""
    return (
        spec.dtype.kind in "iu"
        and all(spec.shape == (len(each.opt),) for each in ranges)
        and not all(spec.admits(each.min) and spec.admits(each.max) for each in ranges)
    )


class ShapeChooser:
    """Sizes come from `stated`, else from the model, else from `planned`, else from defaults."""

    def __init__(self, inputs: Inputs, stated: Planned, planned: Planned) -> None:
        self._inputs, self._stated = inputs, stated
        self._planned = {name: ranges for name, ranges in planned.items() if name in inputs and ranges}
        varying = [ranges for ranges in self._planned.values() if len(ranges) > 1 or None in ranges[0].fixed]
        if len(set(map(len, varying))) > 1:
            # Nothing says which shapes belong together, but all the smallest do, and all the largest.
            self._planned = {name: [envelope(ranges)] for name, ranges in self._planned.items()}

    def typical(self, iteration: int) -> Shapes:
        return self._complete(_pick(self._stated, iteration, "opt"), _pick(self._planned, 0, "opt"))

    def ends(self, iterations: int) -> list[Shapes]:
        """The ends of the ranges, less those that the first `iterations` feeds have."""
        turns = range(max(map(len, [*self._stated.values(), *self._planned.values()]), default=0))
        found = [self.typical(turn) for turn in turns[:iterations]]
        seen = len(found)
        for shapes in (self._end(turn, corner) for turn in turns for corner in ("min", "max")):
            if shapes not in found:
                found.append(shapes)
        return found[seen:]

    def _end(self, turn: int, corner: str) -> Shapes:
        stated, planned = _pick(self._stated, turn, corner), _pick(self._planned, turn, corner)
        # Sizes that were planned for the very same range may be one size, so they follow the stated one.
        leaders: dict[object, int] = {}
        for name in (name for name in stated if name in planned):
            for axis, (span, size) in enumerate(zip(self._spans(name), stated[name], strict=False)):
                leaders |= {span: size, (axis, span): size} if span[0] != span[2] else {}
        for name, shape in planned.items():
            spans = enumerate(self._spans(name))
            planned[name] = tuple(leaders.get((axis, span), leaders.get(span, shape[axis])) for axis, span in spans)
        return self._complete(stated, planned)

    def _spans(self, name: str) -> Iterator[tuple[int, int, int]]:
        whole = envelope(self._planned[name])
        return zip(whole.min, whole.opt, whole.max, strict=True)

    def _complete(self, stated: Shapes, planned: Shapes) -> Shapes:
        return {
            name: stated[name] if name in stated else _filled(name, spec, planned.get(name))
            for name, spec in self._inputs.items()
        }


def _pick(plan: Mapping[str, Sequence[ShapeRange]], turn: int, corner: str) -> Shapes:
    return {name: getattr(ranges[turn % len(ranges)], corner) for name, ranges in plan.items()}


def _filled(name: str, spec: TensorSpec, offer: Shape | None) -> Shape:
    if spec.shape is None:
        if offer is None:
            raise OptionError(f"Input {name!r} has no known rank. Pass DataLoader(shapes={{{name!r}: ...}}).")
        return offer
    if offer is None or len(offer) != len(spec.shape):
        unknown = _UNKNOWN_IMAGE_SIDE if len(spec.shape) == 4 else _UNKNOWN_LENGTH
        offer = tuple(unknown if axis else 1 for axis in range(len(spec.shape)))
    return tuple(offered if size is None else size for size, offered in zip(spec.shape, offer, strict=True))
