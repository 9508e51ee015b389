"""The options of a conversion."""

from __future__ import annotations

from dataclasses import dataclass

from trtkit.errors import OptionError
from trtkit.precision.names import as_precision
from trtkit.tensors import as_count, check_flags, check_number


@dataclass(frozen=True)
class Options:
    """What a `TrtGraph` remembers, in order to build for a new shape as it did for the first."""

    precision: str
    minimum_segment_size: int
    lower: bool
    on_new_shape: str
    build_timeout: float | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        size = as_count(self.minimum_segment_size, "minimum_segment_size", least=1)
        vars(self).update(precision=as_precision(self.precision), minimum_segment_size=size)
        check_flags(lower=self.lower, cache=self.cache)
        check_number(self.build_timeout, "build_timeout", least=1e-3, most=1e6)
        if self.on_new_shape not in ("build", "error"):
            raise OptionError(f"on_new_shape must be 'build' or 'error', not {self.on_new_shape!r}.")
