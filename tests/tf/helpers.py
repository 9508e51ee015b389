import contextlib

import pytest

from tests.models import assert_one_engine, assert_same, standby_alone
from trtkit import CpuRunner, CreateTrtGraph, LoadTfFunction, OnnxFromTf, OnnxRunner, TfRunner

tf = pytest.importorskip("tensorflow")


def traced(function, **shapes):
    """An input is float32, unless it is given as a `tf.TensorSpec`."""
    specs = [
        tf.TensorSpec(s.shape, s.dtype, n) if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s, name=n)
        for n, s in shapes.items()
    ]
    return LoadTfFunction(tf.function(function, autograph=False), specs)


@contextlib.contextmanager
def beside_tensorflow(source, tolerance=0, **options):
    """Gives a check that TensorFlow, the export and its one engine give the same for a feed."""
    exported = OnnxFromTf(source)
    graph = CreateTrtGraph(exported, on_new_shape="error", **options)()
    assert_one_engine(graph)
    with (
        TfRunner(source) as reference,
        OnnxRunner(exported) as plain,
        CpuRunner(graph) as converted,
        CpuRunner(standby_alone(graph)) as standby,
    ):

        def check(**feed):
            expected = reference.infer(feed)
            for runner in (converted, standby, plain):
                assert_same(expected, runner.infer(feed), tolerance)
            return expected

        yield check
