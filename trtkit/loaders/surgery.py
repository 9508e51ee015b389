"""Loaders that change an ONNX model. Each also takes a TensorFlow model, and gives an `onnx.ModelProto`."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, SupportsIndex

from trtkit.errors import OptionError
from trtkit.garbage import collecting_only_new_objects
from trtkit.loaders.base import Loader
from trtkit.loaders.onnx import as_onnx, check_model_source, resolve_model
from trtkit.loaders.tf import with_tf_loader
from trtkit.tensors import as_count, as_tensor_names, by_public_name, check_flags
from trtkit.tf.graph import TfGraph

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

    from trtkit.surgery.draft import Draft


@dataclass(frozen=True, eq=False, repr=False)
class _Surgery(Loader["onnx.ModelProto"]):
    model: Any

    def __post_init__(self) -> None:
        check_model_source(self.model, type(self).__name__)
        self._set(model=with_tf_loader(self.model))

    def _load(self) -> onnx.ModelProto:
        source = resolve_model(self.model, type(self).__name__)
        with collecting_only_new_objects():
            return self._from_tf(source) if isinstance(source, TfGraph) else self._from_onnx(source)

    def _from_tf(self, graph: TfGraph) -> onnx.ModelProto:
        return self._from_onnx(as_onnx(graph))

    @abc.abstractmethod
    def _from_onnx(self, source: onnx.ModelProto) -> onnx.ModelProto: ...


@dataclass(frozen=True, eq=False, repr=False)
class _Drafting(_Surgery):
    def _from_onnx(self, source: onnx.ModelProto) -> onnx.ModelProto:
        from trtkit.surgery.draft import Draft

        self._change(draft := Draft(source))
        return draft.finished()

    @abc.abstractmethod
    def _change(self, draft: Draft) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class FoldConstants(_Surgery):
    """A model in which what no feed can change is computed once, and what no output needs is gone.

    Random ops and quantisation stay. Local functions, and branches whose condition is fixed, are inlined.

    Args:
        max_growth: The bytes by which a result may outgrow the constants that it is made from, as that of an
            `Expand` does. A node that adds more stays.
    """

    _: KW_ONLY
    max_growth: int = 1 << 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_growth=as_count(self.max_growth, "max_growth", least=0))

    def _from_onnx(self, source: onnx.ModelProto) -> onnx.ModelProto:
        from trtkit.surgery.folding import fold_model

        return fold_model(source, self.max_growth)


@dataclass(frozen=True, eq=False, repr=False)
class InferShapes(_Drafting):
    """A model that states each tensor's type and shape. A node that ONNX has no rule for is run on ONNX Runtime.

    A size that depends on the data, or on an open size of an input, stays open.
    """

    def _change(self, draft: Draft) -> None:
        from trtkit.surgery.shapes import infer_shapes

        infer_shapes(draft.model)


@dataclass(frozen=True, eq=False, repr=False)
class SetInputShapes(_Drafting):
    """A model for other input shapes, with its inner shapes redone. Raises `ShapeError` if a node cannot take them.

    Args:
        shapes: By input. A size is a number, or to leave it open a name, `None` or -1.
    """

    shapes: Mapping[str, Sequence[int | str | None]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (shapes := by_public_name(self.shapes, "shapes")):
            raise OptionError("shapes is empty. Give the shape of at least one input.")
        self._set(shapes={name: _as_sizes(sizes, f"shapes[{name!r}]") for name, sizes in shapes.items()})

    def _from_tf(self, graph: TfGraph) -> onnx.ModelProto:
        from trtkit.surgery.tf_ends import with_input_shapes

        return super()._from_tf(with_input_shapes(graph, self.shapes))

    def _change(self, draft: Draft) -> None:
        from trtkit.surgery.shapes import set_input_shapes

        set_input_shapes(draft.model, self.shapes)


@dataclass(frozen=True, eq=False, repr=False)
class MarkOutputs(_Drafting):
    """A model that also gives these tensors, after its own outputs.

    Args:
        names: One tensor's name, or several.
        all: Mark the result of every node, instead of `names`.
        replace: Drop the model's own outputs, and the nodes that only they need. The inputs stay.
    """

    names: str | Sequence[str] | None = None
    _: KW_ONLY
    all: bool = False
    replace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(names=as_tensor_names(self.names, "names"))
        check_flags(all=self.all, replace=self.replace)
        if self.all == (self.names is not None):
            raise OptionError("MarkOutputs takes either the names of tensors or all=True. Pass one of them.")

    def _from_tf(self, graph: TfGraph) -> onnx.ModelProto:
        from trtkit.surgery.tf_ends import with_outputs

        return as_onnx(with_outputs(graph, self.names, replace=self.replace))

    def _change(self, draft: Draft) -> None:
        from trtkit.surgery.ends import mark_outputs

        mark_outputs(draft.model, self.names, replace=self.replace)


@dataclass(frozen=True, eq=False, repr=False)
class ExtractSubgraph(_Drafting):
    """The part of a model between some tensors.

    Args:
        inputs: The tensors to feed, which must be all that the outputs need; by default the model's that they need.
        outputs: The tensors to compute; by default the model's.
    """

    _: KW_ONLY
    inputs: str | Sequence[str] | None = None
    outputs: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(inputs=as_tensor_names(self.inputs, "inputs"), outputs=as_tensor_names(self.outputs, "outputs"))

    def _from_tf(self, graph: TfGraph) -> onnx.ModelProto:
        from trtkit.surgery.tf_ends import between

        return as_onnx(between(graph, self.inputs, self.outputs))

    def _change(self, draft: Draft) -> None:
        from trtkit.surgery.ends import extract

        extract(draft.model, self.inputs, self.outputs)


@dataclass(frozen=True, eq=False, repr=False)
class EditGraph(_Drafting):
    """A model as a function of yours leaves it, then sorted, rid of what is unused, and with stale shapes redone.

    Args:
        edit: Takes a copy of the model as an `onnx_ir.Model`, and changes it in place or returns another.
    """

    edit: Callable[[ir.Model], object]

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            inspect.signature(self.edit).bind(None)
        except TypeError:
            raise OptionError(f"edit must be a function of one argument, the model, not {self.edit!r}.") from None
        except ValueError:
            pass  # Some built-in callables have no signature.

    def _change(self, draft: Draft) -> None:
        from trtkit.surgery.custom import edit_graph

        edit_graph(draft, self.edit)


def _as_sizes(sizes: object, what: str) -> tuple[int | str | None, ...]:
    def as_size(size: Any) -> int | str | None:
        if size is None or (isinstance(size, str) and size and not size.lstrip("-").isdecimal()):
            return size
        if isinstance(size, bool) or not isinstance(size, SupportsIndex) or size.__index__() < -1:
            raise TypeError
        return None if size == -1 else size.__index__()

    try:
        if isinstance(sizes, str | bytes | set | Mapping) or not isinstance(sizes, Iterable):
            raise TypeError
        return tuple(map(as_size, sizes))
    except TypeError:
        raise OptionError(
            f"{what} must be a shape such as (1, 3, 224, 224), with a name or None for an open size, not {sizes!r}."
        ) from None
