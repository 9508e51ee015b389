"""Run a model on ONNX Runtime."""

from __future__ import annotations

import contextlib
from typing import Any

from trtkit.loaders.onnx import as_onnx, check_model_source, resolve_model
from trtkit.loaders.tf import with_tf_loader
from trtkit.precision.names import coarsest
from trtkit.runners.base import Activation, Runner
from trtkit.tensors import Arrays, by_public_name, public_name


class OnnxRunner(Runner):
    """Runs an ONNX or TensorFlow model on ONNX Runtime's CPU provider."""

    def __init__(self, model: Any, *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_model_source(model, "OnnxRunner")
        self._source = model

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_source": with_tf_loader(self._source)}  # which can travel frozen

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        import onnx

        from trtkit.onnx.io import declared_ends
        from trtkit.onnx.packing import pack
        from trtkit.onnx.session import Session
        from trtkit.precision.emulation import emulated
        from trtkit.precision.stated import stated_precisions

        model = as_onnx(resolve_model(self._source, "OnnxRunner"))
        stated = stated_precisions(model)
        if "BF16" in stated:  # ONNX Runtime has next to no kernels for it
            session = Session(emulated(pack(onnx.shape_inference.infer_shapes(model)), "BF16"))
        else:
            session = Session(pack(model))
        inputs, outputs = declared_ends(model)
        input_names = [(name, public_name(name)) for name in inputs]
        # ONNX Runtime hands back the caller's own memory for an output that no node computes.
        computed = {name for node in model.graph.node for name in node.output}
        output_names = [(name, public_name(name), name in computed) for name in outputs]

        def run(feed: Arrays) -> Arrays:
            results = session.run({name: feed[public] for name, public in input_names})
            return {public: results[name] if own else results[name].copy() for name, public, own in output_names}

        return Activation(
            by_public_name(inputs, "The model"), by_public_name(outputs, "The model"), run, coarsest(stated)
        )
