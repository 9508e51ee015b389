"""Work out how an input takes images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtkit.data.pixels import Size
from trtkit.errors import FeedError, OptionError
from trtkit.tensors import Array, ShapeRange, TensorSpec

# By rank. The first whose channel axis fits is taken.
_ORDERS = {4: ("NHWC", "NCHW"), 3: ("HWC", "CHW")}


@dataclass(frozen=True)
class Layout:
    axes: str
    batch: int
    size: Size = (None, None)
    channels: int = 3

    def arrange(self, images: Array) -> Array:
        """An NHWC batch in this layout."""
        dropped = [axis for axis in "NHWC" if axis not in self.axes]
        moved = images.transpose(["NHWC".index(axis) for axis in (*dropped, *self.axes)])
        return moved[(0,) * len(dropped)]


def layout_of(name: str, spec: TensorSpec, planned: Sequence[ShapeRange], size: tuple[int, int] | None) -> Layout:
    """Sizes come from the model, else from `size`, else from the plan where it fixes them."""
    plan = planned[0] if planned else None
    encoded = spec.dtype.kind == "O"
    own = spec.shape if spec.shape is not None else (None,) * (len(plan.opt) if plan else 1 if encoded else 4)
    fixed = [a or b for a, b in zip(own, plan.fixed if plan else own, strict=True)]
    batch = (own[0] or (plan and plan.min[0]) or 1) if own else 1
    if encoded and all(length in (None, 1) for length in own[1:]):
        return Layout("N" * len(own), batch)
    if encoded or not (axes := _axes(fixed)):
        raise FeedError(
            f"Input {name!r} is {spec}, which does not take images. They need NHWC, NCHW, HWC or CHW with 1, 3 or 4 "
            "channels, NHW, or strings. Pass arrays instead."
        )
    sizes = dict(zip(axes, fixed, strict=True))
    sides = own[axes.index("H")], own[axes.index("W")]
    if size and any(side not in (None, wanted) for side, wanted in zip(sides, size, strict=True)):
        raise OptionError(f"size is {size}, but input {name!r} is {spec}. Leave size out.")
    return Layout(axes, batch if "N" in axes else 1, size or (sizes["H"], sizes["W"]), sizes.get("C", 1) or 3)


def _axes(shape: Sequence[int | None]) -> str | None:
    orders = _ORDERS.get(len(shape), ())
    for channels in (3, 1, 4):
        if found := [axes for axes in orders if shape[axes.index("C")] == channels]:
            return found[0]
    if len(shape) == 3 and shape[2] is not None:
        return "NHW"
    return next((axes for axes in orders if shape[axes.index("C")] is None), None)
