"""Run many cases as one graph, and split it to find those that fail."""

import collections
import functools

import numpy as np
import tensorflow as tf

from benchmarks.ops import arithmetic, sequences, vision
from benchmarks.ops.answers import wrong_cases
from benchmarks.ops.case import case, shape_of, values
from trtkit import ConversionError, CpuRunner, CreateTrtGraph, OnnxFromTf, OnnxRunner, TrtkitError
from trtkit.tensors import TensorSpec
from trtkit.tf.distrust import reason_to_distrust
from trtkit.tf.graph import TfGraph

FAMILIES = {family.__name__: family for module in (vision, arithmetic, sequences) for family in module.FAMILIES}
_ENGINE = case(lambda x: tf.tanh(x * x + x), values(2), label="engine")  # a graph with no engine is an error


class Pack:
    def __init__(self, cases):
        self.cases = [*cases, _ENGINE]
        self.limits = [(one.tolerance, one.floor) for one in self.cases]
        self.feeds = [
            {
                f"x{number}_{place}": array
                for number, one in enumerate(self.cases)
                for place, array in enumerate(one.feeds[turn % len(one.feeds)])
            }
            for turn in range(max(len(one.feeds) for one in self.cases))
        ]
        self.graph = _trace(self.cases)

    @functools.cached_property
    def answers(self):
        return [
            {
                f"y{number}_{place}": array
                for number, one in enumerate(self.cases)
                for place, array in enumerate(_answers(one)[turn % len(one.feeds)])
            }
            for turn in range(len(self.feeds))
        ]

    def wrong(self, runner):
        found = wrong_cases(runner, self.feeds, self.answers, self.limits)
        return {self.cases[number]: fault for number, fault in found.items()}


@functools.cache
def _answers(one):
    """Op by op, since in a graph TensorFlow's CPU fuses some wrongly, such as `tf.maximum(x, 2 * x)`."""
    results = (tf.nest.flatten((one.reference or one.function)(*map(tf.constant, feed))) for feed in one.feeds)
    return [[np.array(tensor.numpy(), tensor.dtype.as_numpy_dtype) for tensor in tensors] for tensors in results]


def _call(one, number):
    inputs = [
        tf.compat.v1.placeholder(tf.as_dtype(arrays[0].dtype), shape_of(arrays), f"x{number}_{place}")
        for place, arrays in enumerate(zip(*one.feeds, strict=True))
    ]
    with tf.name_scope(f"case{number}"):
        return inputs, tf.nest.flatten(one.function(*inputs))


def _trace(cases):
    inputs, outputs = {}, {}
    with tf.Graph().as_default() as graph:
        for number, one in enumerate(cases):
            fed, results = _call(one, number)
            inputs |= {tensor.op.name: tensor for tensor in fed}
            outputs |= {f"y{number}_{place}": tensor for place, tensor in enumerate(results)}
    specs = [{name: _spec(tensor) for name, tensor in side.items()} for side in (inputs, outputs)]
    names = [{name: tensor.name for name, tensor in side.items()} for side in (inputs, outputs)]
    return TfGraph(graph.as_graph_def(), *specs, *names)


def _spec(tensor):
    return TensorSpec(np.dtype(tensor.dtype.as_numpy_dtype), None if tensor.shape.rank is None else tuple(tensor.shape))


def is_legal(one):
    """The grids hold combinations that TensorFlow itself refuses."""
    try:
        _trace([one])
        _answers(one)
    except (tf.errors.OpError, TypeError, ValueError):
        return False
    return True


def is_numeric(one):
    return all(array.dtype != object for array in (*one.feeds[0], *_answers(one)[0]))


def distrusted(one):
    with tf.Graph().as_default() as graph:
        _call(one, 0)
    return next(filter(None, map(reason_to_distrust, graph.get_operations())), None)


def faults(cases, check):
    """What `check` finds or raises, by case."""
    try:
        return check(Pack(cases)) if cases else {}
    except TrtkitError as error:
        if len(cases) == 1:
            return {cases[0]: error}
        step = -(-len(cases) // 4)
        parts = [faults(cases[start : start + step], check) for start in range(0, len(cases), step)]
        return dict(collections.ChainMap(*parts)) or dict.fromkeys(cases, f"only in company: {error}")


def as_onnx(pack):
    return pack.wrong(OnnxRunner(OnnxFromTf(pack.graph)))


def converted(pack):
    return pack.wrong(CpuRunner(CreateTrtGraph(pack.graph, data=pack.feeds)))


def sweep(cases, whole_path=True):
    """The faults, and the reasons for staying on TensorFlow, by case."""
    kept = {one: reason for one in cases if (reason := distrusted(one))}
    found = faults([one for one in cases if one not in kept], as_onnx)
    kept |= {one: str(found.pop(one)) for one in cases if isinstance(found.get(one), ConversionError)}
    found = {one: f"as ONNX: {fault}" for one, fault in found.items()}
    if whole_path:
        for group in ([one for one in cases if one not in kept and one not in found], list(kept)):
            found |= {one: f"converted: {fault}" for one, fault in faults(group, converted).items()}
    return found, kept
