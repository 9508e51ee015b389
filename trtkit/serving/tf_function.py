"""Call a converted graph from TensorFlow code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from trtkit.errors import FeedError, TrtkitError, listing
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Source
from trtkit.loaders.graph import check_graph_source
from trtkit.runners.base import Runner
from trtkit.runners.converted import CpuRunner, TrtRunner
from trtkit.serving.ends import Ends, open_ends
from trtkit.serving.lease import Lease


def as_tf_function(source: Runner | Source[TrtGraph]) -> TfFunction:
    """A function of tensors that runs a converted graph: eagerly, in a `tf.function`, or in a `tf.data` map.

    Args:
        source: A `TrtGraph` or its loader, which runs on `TrtRunner`; or any runner, such as a `CpuRunner`.
    """
    if not isinstance(source, Runner):
        check_graph_source(source, "as_tf_function")
        source = TrtRunner(source)
    return TfFunction(source)


class TfFunction:
    """What `as_tf_function` gives. Call it with a feed, with inputs as keywords, or with a model's only input.

    It returns a dict of tensors on the CPU. It has no gradient, and cannot be saved in a SavedModel or compiled by XLA.
    The runner stays open until `close`, or the end of a `with` block, also for a dataset that outlives this object.
    """

    autograph_info__ = None  # the mark of `do_not_convert`, which keeps AutoGraph from rewriting a call

    def __init__(self, runner: Runner) -> None:
        from trtkit.tf.runtime import tf

        self._runner = runner
        with tf.init_scope():
            self._lease = Lease(runner)
        self._planned = self._open = Ends(runner.inputs, runner.outputs)
        if isinstance(runner, TrtRunner | CpuRunner):
            self._open = open_ends(runner.graph)

    def __repr__(self) -> str:
        return f"<TfFunction of {self._runner!r}>"

    def __call__(self, feed: Any = None, /, **inputs: Any) -> dict[str, Any]:
        from trtkit.serving.tf_call import call

        try:
            self._lease.check_open()
            return call(self._lease.infer, self._named(feed, inputs), self._planned, self._open)
        except TrtkitError as error:
            error.ag_pass_through = True  # type: ignore[attr-defined]  # or AutoGraph raises its own type instead
            raise

    def close(self) -> None:
        """Release the runner as soon as the calls in flight are done. Later calls fail."""
        self._lease.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _named(self, feed: Any, inputs: dict[str, Any]) -> Mapping[str, Any]:
        names = list(self._open.inputs)
        if feed is None:
            return inputs
        if not inputs and isinstance(feed, Mapping):
            return feed
        if not inputs and len(names) == 1:
            return {names[0]: feed}
        raise FeedError(f"The model takes {listing(names)}. Pass them by name: all in one dict, or all as keywords.")
