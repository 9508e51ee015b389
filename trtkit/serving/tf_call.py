"""One call of a runner as a TensorFlow op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtkit.errors import FeedError, RunError
from trtkit.feeds import FeedChecker
from trtkit.serving.ends import Ends
from trtkit.tensors import Arrays, TensorSpec, by_public_name, check_input_names, format_shape
from trtkit.tf.runtime import tf

_UNSAVEABLE = (
    "It calls trtkit's as_tf_function, which is Python and cannot be part of a SavedModel. "
    "Save the converted graph with SaveTrtGraph, or serve it with ExportTriton."
)


def call(infer: Callable[[Arrays], Arrays], feed: Mapping[str, Any], planned: Ends, accepted: Ends) -> dict[str, Any]:
    # TensorFlow claims a GPU's memory when it first puts a tensor there.
    with tf.device("/CPU:0"):
        tensors = _conformed(feed, accepted.inputs)
        as_planned = all(tensor.shape.is_subtype_of(_shape(planned.inputs[name])) for name, tensor in tensors.items())
        outputs = (planned if as_planned else accepted).outputs

        def run(*arrays: Any) -> list[Any]:
            # TensorFlow gives a scalar as a bare value.
            ends = zip(accepted.inputs.items(), arrays, strict=True)
            results = infer({name: np.asarray(array, spec.dtype) for (name, spec), array in ends})
            return [results[name] for name in outputs]

        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def op(*operands: Any) -> tuple[list[Any], Callable[..., None]]:
            return (_eager if tf.executing_eagerly() else _traced)(run, operands, outputs), _refuse_gradient

        return dict(zip(outputs, op(*tensors.values()), strict=True))


def _eager(run: Callable[..., list[Any]], operands: tuple[Any, ...], outputs: Mapping[str, TensorSpec]) -> list[Any]:
    results = run(*(operand.numpy() for operand in operands))
    return [tf.convert_to_tensor(array, _dtype(spec)) for array, spec in zip(results, outputs.values(), strict=True)]


def _traced(run: Callable[..., list[Any]], operands: tuple[Any, ...], outputs: Mapping[str, TensorSpec]) -> list[Any]:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        raise RunError(
            "XLA cannot compile a call of as_tf_function. Call it outside the compiled function, or pass "
            "jit_compile=False to tf.function or to Keras's compile."
        )
    graph = tf.compat.v1.get_default_graph()
    while isinstance(graph, tf.__internal__.FuncGraph):  # a branch or a dataset does not tell the function around it
        graph.mark_as_unsaveable(_UNSAVEABLE)
        graph = graph.outer_graph
    results = tf.numpy_function(run, operands, list(map(_dtype, outputs.values())), name="trtkit")
    ends = zip(tf.nest.flatten(results), outputs.values(), strict=True)
    return [tf.ensure_shape(result, spec.shape) for result, spec in ends]


def _refuse_gradient(*_: object) -> None:
    """With none, TensorFlow would count it as zero."""
    raise RunError(
        "A call of as_tf_function has no gradient. To train what follows it, wrap its outputs in tf.stop_gradient."
    )


def _conformed(feed: Mapping[str, Any], inputs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """In the order of `inputs`. The sizes that are open while tracing are checked by the runner."""
    values = by_public_name(feed, "A feed", FeedError)
    check_input_names(values, inputs, "The feed", FeedError)
    tensors = {name: value for name, value in values.items() if tf.is_tensor(value)}
    others = FeedChecker({name: spec for name, spec in inputs.items() if name not in tensors})
    arrays = others({name: value for name, value in values.items() if name not in tensors})
    return {
        name: _checked(name, tensors[name], spec) if name in tensors else tf.constant(arrays[name], _dtype(spec))
        for name, spec in inputs.items()
    }


def _checked(name: str, value: Any, spec: TensorSpec) -> Any:
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise FeedError(f"Input {name!r} is a {type(value).__name__}, but the model takes {spec}. Make it dense.")
    tensor, dtype = tf.convert_to_tensor(value), _dtype(spec)
    if tensor.dtype != dtype:
        raise FeedError(
            f"Input {name!r} has dtype {tensor.dtype.name}, but the model takes {dtype.name}. "
            f"Convert it with tf.cast(value, tf.{dtype.name})."
        )
    if not tensor.shape.is_compatible_with(_shape(spec)):
        lacks_batch = _shape(spec).is_compatible_with([None, *tensor.shape])
        raise FeedError(
            f"Input {name!r} has shape {format_shape(tensor.shape)}, but the model takes {format_shape(spec.shape)}. "
            + ("Add the batch axis with value[None], or call batch before map." if lacks_batch else "Reshape it.")
        )
    return tensor


def _dtype(spec: TensorSpec) -> Any:
    return tf.as_dtype(spec.dtype)


def _shape(spec: TensorSpec) -> Any:
    return tf.TensorShape(spec.shape)
