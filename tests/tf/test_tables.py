import pickle

import numpy as np
import pytest

from tests.models import infer
from trtkit import ConversionError, LoadFrozenGraph, LoadKeras, LoadSavedModel, LoadTfFunction, SaveGraph, TfRunner

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
WORDS = np.array([b"cat", b"bird", b"dog", b"gone"], object)


def vocabulary(folder):
    (folder / "words.txt").write_text("dog\ncat\n")
    return str(folder / "words.txt")


def module_with_tables(folder):
    lookup, module = tf.lookup, tf.Module()
    from_file = lookup.TextFileInitializer(vocabulary(folder), tf.string, -2, tf.int64, -1)
    module.ids = lookup.StaticVocabularyTable(from_file, 3)
    module.names = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(np.int64([0, 1]), ["woof", "miaow"]), "?")
    module.rows = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
    module.rows.insert(["cat"], [[1.0, 2.0]])
    module.dense = lookup.experimental.DenseHashTable(tf.string, tf.float32, -1.0, "<empty>", "<deleted>", 8)
    module.dense.insert(["bird", "gone"], [5.0, 6.0])
    module.dense.remove(tf.constant(["gone"]))
    module.asset = tf.saved_model.Asset(vocabulary(folder))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words")])
    def serve(words):
        ids = module.ids.lookup(words)
        names = tf.map_fn(module.names.lookup, ids, fn_output_signature=tf.string)
        found = {"ids": ids, "names": names, "rows": module.rows.lookup(words), "dense": module.dense.lookup(words)}
        return found | {"joined": words + tf.io.read_file(module.asset)}

    module.serve = serve
    return module


def assert_self_contained(graph, expected, folder):
    for file in folder.rglob("*.txt"):
        file.unlink()
    graph = pickle.loads(pickle.dumps(graph))
    assert graph.initializers
    with TfRunner(graph) as first, TfRunner(graph) as second:
        for runner in (first, second):
            np.testing.assert_equal(runner.infer({"words": WORDS}), {k: np.asarray(v) for k, v in expected.items()})


def test_the_tables_and_assets_of_a_function(tmp_path):
    module = module_with_tables(tmp_path)
    assert_self_contained(LoadTfFunction(module.serve)(), module.serve(WORDS), tmp_path)


def test_the_tables_and_assets_of_a_saved_model_and_of_its_saved_graph(tmp_path):
    module = module_with_tables(tmp_path)
    tf.saved_model.save(module, str(tmp_path / "m"), module.serve)
    expected = module.serve(WORDS)
    assert_self_contained(SaveGraph(LoadSavedModel(tmp_path / "m"), tmp_path / "g.pb")(), expected, tmp_path)
    assert_self_contained(LoadFrozenGraph(tmp_path / "g.pb")(), expected, tmp_path)


@pytest.mark.parametrize("kind", ["frozen", "saved"])
def test_tf1_tables(tmp_path, kind):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        words = v1.placeholder(tf.string, [None], "words")
        table = v1.lookup.StaticVocabularyTable(
            tf.lookup.TextFileInitializer(vocabulary(tmp_path), tf.string, -2, tf.int64, -1), 2
        )
        ids = tf.identity(table.lookup(words), "ids")
        session.run(initializer := v1.tables_initializer())
        expected = session.run({"ids": ids}, {words: WORDS})
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        signatures = {"s": v1.saved_model.predict_signature_def({"words": words}, {"ids": ids})}
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=initializer)
        builder.save()
    if kind == "saved":
        (tmp_path / "words.txt").unlink()
    loader = LoadSavedModel(tmp_path / "m") if kind == "saved" else LoadFrozenGraph(graph.as_graph_def())
    assert_self_contained(loader(), expected, tmp_path)
    with pytest.raises(ConversionError, match="no content for the lookup tables"):
        LoadFrozenGraph(v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["ids"]))()


def test_keras_vocabularies():
    words = keras.Input((), dtype="string", name="words")
    ids = keras.layers.StringLookup(vocabulary=["dog", "cat"])(words)
    tokens = keras.layers.TextVectorization(vocabulary=["bird", "dog"], output_sequence_length=2)(words)
    model = keras.Model(words, {"ids": ids, "tokens": tokens})
    expected = {name: value.numpy() for name, value in model(tf.constant(WORDS)).items()}
    np.testing.assert_equal(infer(TfRunner(LoadKeras(model)), words=WORDS), expected)
