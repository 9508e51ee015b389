import numpy as np
import pytest

from tests.models import infer, noise
from trtkit import ConversionError, CpuRunner, CreateTrtGraph, LoadFrozenGraph, LoadSavedModel, TfRunner

tf = pytest.importorskip("tensorflow")
X = noise(1, 3)


def segment(x):
    return tf.nn.relu(x @ noise(3, 3)), tf.tanh(x)


def model(x):
    first, second = tf.function(segment)(x)
    return tf.add(first, second, name="y")


def as_engine(node, attribute):
    """A call, as TF-TRT writes it."""
    function, types = (
        node.attr["f"].func.name,
        {side: node.attr[f"T{side.lower()}"].list.type[:] for side in ("In", "Out")},
    )
    node.op = "TRTEngineOp"
    node.ClearField("attr")
    node.attr["serialized_segment"].s = b"ptrt"
    for side, dtypes in types.items():
        node.attr[f"{side}T"].list.type[:] = dtypes
    if attribute == "segment_func":
        node.attr[attribute].func.name = function
    else:
        node.attr[attribute].s = function.encode()


@pytest.mark.parametrize("attribute", ["segment_funcdef_name", "segment_func"])
def test_a_frozen_graph(attribute):
    with tf.Graph().as_default() as graph:
        model(tf.compat.v1.placeholder(tf.float32, (None, 3), "x"))
    graph_def = graph.as_graph_def()
    as_engine(next(node for node in graph_def.node if node.op == "PartitionedCall"), attribute)
    loaded = LoadFrozenGraph(graph_def)
    for runner in (TfRunner(loaded), CpuRunner(CreateTrtGraph(loaded))):
        np.testing.assert_allclose(infer(runner, x=X)["y"], model(X), atol=1e-6)
    graph_def.ClearField("library")
    with pytest.raises(ConversionError, match="before TF-TRT converted it"):
        LoadFrozenGraph(graph_def)()


def test_a_saved_model(tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    tf.saved_model.save(tf.Module(), str(tmp_path), tf.function(model).get_concrete_function(tf.TensorSpec((None, 3))))
    saved = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    nodes = next(f for f in saved.meta_graphs[0].graph_def.library.function if "_model_" in f.signature.name).node_def
    as_engine(engine := next(node for node in nodes if node.op == "PartitionedCall"), "segment_func")
    for node in nodes:
        node.input[:] = [name.replace(f"{engine.name}:output", f"{engine.name}:out_tensor") for name in node.input]
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    np.testing.assert_allclose(infer(TfRunner(LoadSavedModel(tmp_path)), x=X)["output_0"], model(X), atol=1e-6)
