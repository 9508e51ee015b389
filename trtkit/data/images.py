"""Feeds from image files."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trtkit.data.folders import files_at
from trtkit.data.inputs import Inputs, Planned, integer_limits
from trtkit.data.layout import Layout, layout_of
from trtkit.data.loader import DataLoader
from trtkit.data.pixels import IMAGE_SUFFIXES, read_encoded, read_pixels
from trtkit.data.values import as_bounds
from trtkit.errors import FeedError, FileError, OptionError, listing
from trtkit.files import PathLike, as_path
from trtkit.tensors import Array, Arrays, TensorSpec, as_count, by_public_name, check_input_names, public_name

_WHOLE_RANGES = {"int8": (-128, 127), "uint16": (0, 65535), "bool": (0, 1)}


@dataclass(frozen=True, eq=False)
class ImageFolder:
    """The images below a folder, fitted to a model's input. Each is read when its turn comes.

    Args:
        path: A folder, an image, or a list of those.
        input: The name of the input that takes the images. By default the only one that `values` leaves.
        size: `(height, width)`, or one number for both, where the model leaves them open.
        value_range: What black and white become. By default 0 to 1 for floats, and 0 to 255 for integers.
        mean: Subtracted after that: a number, or one for each channel.
        std: Divided by after that.
        preprocess: In place of those three, a function of one resized image, such as Keras's `preprocess_input`.
            It gets float32 [height, width, channels] from 0 to 255, and returns the same axes.
        values: Exact values for the model's other inputs.
    """

    path: PathLike | Sequence[PathLike]
    _: KW_ONLY
    input: str | None = None
    size: int | tuple[int, int] | None = None
    value_range: tuple[float, float] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    preprocess: Callable[[Array], ArrayLike] | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.paths():
            raise OptionError("ImageFolder's path is an empty list. Name a folder or at least one image.")
        if not isinstance(self.input, str | None):
            raise OptionError(f"input must be the name of an input, not {self.input!r}.")
        vars(self)["values"] = by_public_name(self.values or {}, "values")
        self._sides()
        if self.value_range is not None:
            vars(self)["value_range"] = ends = as_bounds(self.value_range, "value_range")
            if any(map(np.ndim, ends)):
                raise OptionError(
                    f"value_range must be two numbers, not {ends}. To scale by channel, use mean and std."
                )
        for option, least in (("mean", -math.inf), ("std", 0)):
            if (given := getattr(self, option)) is not None:
                vars(self)[option] = _per_channel(given, option, least)
        if self.preprocess is not None and not callable(self.preprocess):
            raise OptionError(f"preprocess must be a function of an image, not {self.preprocess!r}.")
        if self.preprocess is not None and self._scales():
            raise OptionError("preprocess takes the place of value_range, mean and std. Give it or them.")

    def paths(self) -> list[Path]:
        several = isinstance(self.path, Sequence) and not isinstance(self.path, str)
        return [as_path(path, "ImageFolder's path") for path in (self.path if several else [self.path])]  # type: ignore[union-attr]

    def files(self) -> list[str]:
        """The images, in the order in which they are fed."""
        files = []
        for path in self.paths():
            if not (found := files_at(path, IMAGE_SUFFIXES)):
                raise FileError(f"The folder {str(path)!r} holds no images, such as .jpg or .png files. Name another.")
            files += found
        return files

    def count(self, inputs: Inputs, planned: Planned | None = None, files: Sequence[str] | None = None) -> int:
        return math.ceil(len(files or self.files()) / self._target(inputs, planned or {})[2].batch)

    def feeds(
        self, inputs: Inputs, planned: Planned | None = None, files: Sequence[str] | None = None
    ) -> Iterator[Arrays]:
        """The feeds for a model with these inputs, such as an active runner's."""
        files = files or self.files()
        name, dtype, layout = self._target(inputs, planned or {})
        others = {other: spec for other, spec in inputs.items() if other != name}
        rest = DataLoader(1, values=self.values, inputs=others or None, planned=planned)
        for start in range(0, len(files), layout.batch):
            images = self._batch(files[start : start + layout.batch], dtype, layout)
            yield {name: images} | (rest[0] if self.values else {})

    def _sides(self) -> tuple[int, int] | None:
        if self.size is None:
            return None
        sides = tuple(self.size) if isinstance(self.size, Sequence) else (self.size, self.size)
        if len(sides) != 2:
            raise OptionError(f"size must be (height, width), not {self.size!r}.")
        return as_count(sides[0], "size", least=1), as_count(sides[1], "size", least=1)

    def _scales(self) -> bool:
        return any(option is not None for option in (self.value_range, self.mean, self.std))

    def _target(self, inputs: Inputs, planned: Planned) -> tuple[str, np.dtype[Any], Layout]:
        named = [public_name(self.input)] if self.input else []
        if inputs:
            check_input_names([*named, *self.values], inputs, "ImageFolder")
        elif not named:
            raise FeedError("No runner declares an input for the images. Pass ImageFolder(path, input=name).")
        names = [name for name in inputs or named if name not in self.values]
        if len(names) != 1 or named not in ([], names):
            raise FeedError(
                f"Images feed one input, and those without a value are: {listing(names)}. "
                "Give all but one of them a value with values=, or pass feeds that hold every input."
            )
        name = names[0]
        spec = inputs.get(name, TensorSpec(np.dtype("float32"), None))
        if spec.dtype == object and (self.size or self.preprocess or self._scales()):
            raise OptionError(f"Input {name!r} takes the files' bytes, so they cannot be resized or scaled. Drop that.")
        layout = layout_of(name, spec, planned.get(name, ()), self._sides())
        if not {np.size(numbers) for numbers in (self.mean, self.std) if numbers is not None} <= {1, layout.channels}:
            raise OptionError(f"Input {name!r} is {spec}. Give mean and std one number, or one for each channel.")
        return name, spec.dtype, layout

    def _batch(self, files: Sequence[str], dtype: np.dtype[Any], layout: Layout) -> Array:
        """A short batch is filled by repeating its images."""
        turns = [index % len(files) for index in range(layout.batch)]
        if dtype.kind == "O":
            encoded = np.array([read_encoded(file) for file in files], object)[turns]
            return encoded.reshape([layout.batch, *[1] * len(layout.axes)][: len(layout.axes)])
        size, images = layout.size, []
        for file in files:
            pixels = read_pixels(file, layout.channels, size)
            size = pixels.shape[0], pixels.shape[1]  # a batch takes the size of its first image
            images.append(self._as_input(pixels, dtype, file))
        return np.ascontiguousarray(layout.arrange(np.stack([images[turn] for turn in turns])))

    def _as_input(self, pixels: Array, dtype: np.dtype[Any], file: str) -> Array:
        if pixels.dtype == dtype == np.uint8 and not (self.preprocess or self._scales()):
            return pixels
        limits, values = integer_limits(dtype), pixels.astype(np.float32)
        if self.preprocess:
            values = np.asarray(self.preprocess(values))
            if values.ndim != 3:
                raise OptionError(f"preprocess gave shape {values.shape}. It must return [height, width, channels].")
        else:
            low, high = self.value_range or (_WHOLE_RANGES.get(dtype.name, (0, 255)) if limits else (0, 1))
            values /= 255 / (high - low) if high > low else math.inf
            if low:
                values += low
            if self.mean is not None:
                values -= self.mean
            if self.std is not None:
                values /= self.std
        if limits:
            values = np.rint(values)
            if not limits[0] <= values.min() <= values.max() <= limits[1]:
                raise OptionError(
                    f"{file!r} becomes values from {values.min():g} to {values.max():g}, which do not suit the "
                    f"input's {dtype}. Change value_range, mean, std or preprocess."
                )
        return values.astype(dtype, copy=False)


def _per_channel(given: Any, what: str, above: float) -> Array:
    try:
        numbers = np.asarray(given, np.float32)
        if numbers.ndim <= 1 and (np.isfinite(numbers) & (numbers > above)).all():
            return numbers
    except (TypeError, ValueError):
        pass
    raise OptionError(f"{what} must be a {'positive ' * (above == 0)}number, or one for each channel, not {given!r}.")
