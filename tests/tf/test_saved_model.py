import numpy as np
import pytest

from tests.models import infer, noise
from trtkit import (
    CpuRunner,
    CreateTrtGraph,
    FileError,
    LoadFrozenGraph,
    LoadSavedModel,
    OnnxRunner,
    OptionError,
    TfRunner,
)

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def save_tf2(folder, gain=2.0):
    module = tf.Module()
    module.gain = tf.Variable(gain)
    specs = [tf.TensorSpec((None, 2), name="Zebra"), tf.TensorSpec((None, 2), name="apple")]
    main = tf.function(lambda z, a: {"sum": z * module.gain + a, "apple": -a}, input_signature=specs)
    other = tf.function(lambda z: z - module.gain, input_signature=specs[:1])
    tf.saved_model.save(module, str(folder), {"serving_default": main, "shifted": other})


def save_tf1(folder, gain=2.0):
    with tf.Graph().as_default(), v1.Session() as session:
        z, a = (v1.placeholder(tf.float32, (None, 2)) for _ in range(2))
        outputs = {"sum": z * v1.Variable(gain) + a, "apple": -a}
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), {"Zebra": z, "apple": a}, outputs)


@pytest.mark.parametrize("save", [save_tf1, save_tf2])
def test_names_are_the_signatures_keys_and_weights_are_the_trained_ones(tmp_path, save):
    save(tmp_path / "m")
    graph, z, a = LoadSavedModel(tmp_path / "m"), noise(1, 2), noise(1, 2, seed=1)
    for runner in (TfRunner(graph), OnnxRunner(graph), CpuRunner(CreateTrtGraph(graph))):
        outputs = infer(runner, Zebra=z, apple=a)
        assert set(outputs) == {"sum", "apple"}
        np.testing.assert_allclose([outputs["sum"], outputs["apple"]], [z * 2 + a, -a], rtol=1e-6)


def test_new_weights_at_the_same_path_are_read(tmp_path):
    graph, ones = LoadSavedModel(tmp_path / "saved_model.pb"), np.ones((1, 2), "f")
    for gain in (2.0, 5.0):
        save_tf2(tmp_path, gain)
        assert infer(TfRunner(graph), Zebra=ones, apple=ones)["sum"][0, 0] == gain + 1


def test_choosing_a_signature(tmp_path):
    save_tf2(tmp_path)
    assert list(LoadSavedModel(tmp_path, signature="shifted")().outputs) == ["output_0"]
    with pytest.raises(OptionError, match="Did you mean 'shifted'"):
        LoadSavedModel(tmp_path, signature="shift")()


@pytest.mark.parametrize("save", [save_tf1, save_tf2])
@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.data-00000-of-00001"])
def test_a_truncated_part(tmp_path, save, part):
    save(tmp_path / "m")
    (tmp_path / "m" / part).write_bytes((tmp_path / "m" / part).read_bytes()[:2])
    with pytest.raises(FileError, match="truncated"):
        LoadSavedModel(tmp_path / "m")()


def test_one_whose_python_objects_cannot_be_rebuilt(tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    save_tf2(tmp_path)
    saved = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    objects = saved.meta_graphs[0].object_graph_def.nodes
    # As an optimizer of Keras 2 left it, whose class is gone.
    optimizer, slot = len(objects), len(objects) + 1
    objects.add().user_object.identifier = "optimizer"
    objects.add().variable.CopyFrom(objects[1].variable)
    objects[0].children.add(node_id=optimizer, local_name="optimizer")
    objects[optimizer].slot_variables.add(original_variable_node_id=1, slot_name="m", slot_variable_node_id=slot)
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(AttributeError, match="add_slot"):
        tf.saved_model.load(str(tmp_path))
    assert infer(TfRunner(LoadSavedModel(tmp_path)), Zebra=[[1.0, 2.0]], apple=[[1.0, 1.0]])["sum"].tolist() == [[3, 5]]


def test_tags_and_constants(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "m"))
    with tf.Graph().as_default(), v1.Session() as session:
        x, gain, w = v1.placeholder(tf.float32, ()), v1.placeholder(tf.float32, ()), v1.Variable(3.0)
        session.run(w.initializer)
        first, second = (
            {"s": v1.saved_model.predict_signature_def({"x": x, "gain": gain}, {"y": y})} for y in (x * w * gain, x + w)
        )
        builder.add_meta_graph_and_variables(session, ["serve", "gpu"], first)
        builder.add_meta_graph(["serve", "tpu"], second)
    builder.save()
    with pytest.raises(OptionError, match="tags="):
        LoadSavedModel(tmp_path / "m")()
    assert infer(TfRunner(LoadSavedModel(tmp_path / "m", tags=["tpu", "serve"])), x=2.0, gain=0.0) == {"y": 5}
    assert infer(TfRunner(LoadSavedModel(tmp_path / "m", tags=["gpu", "serve"], constants={"gain": 2})), x=2.0) == {
        "y": 12
    }


def test_an_embedding_in_a_loop(tmp_path):
    module = tf.Module()
    module.rows = tf.Variable(noise(5, 2))
    serve = tf.function(lambda ids: tf.map_fn(lambda i: tf.gather(module.rows, i), ids, fn_output_signature=tf.float32))
    tf.saved_model.save(module, str(tmp_path), serve.get_concrete_function(tf.TensorSpec([None], tf.int32)))
    np.testing.assert_equal(
        infer(TfRunner(LoadSavedModel(tmp_path)), ids=np.int32([4, 1]))["output_0"], noise(5, 2)[[4, 1]]
    )


def test_wrong_paths(tmp_path):
    save_tf2(tmp_path / "versions" / "1")
    for loader, message in [
        (LoadSavedModel(tmp_path / "missing"), "does not exist"),
        (LoadSavedModel(tmp_path / "versions"), "versions/1"),
        (LoadFrozenGraph(tmp_path / "versions" / "1"), "LoadSavedModel"),
        (LoadFrozenGraph(tmp_path / "versions" / "1" / "saved_model.pb"), "LoadSavedModel"),
    ]:
        with pytest.raises(FileError, match=message):
            loader()
