import pickle

import numpy as np
import pytest

from tests.models import infer
from trtkit import LoadKeras, LoadTfFunction, TfRunner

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


def test_keras_vocabularies():
    words = keras.Input((), dtype="string", name="words")
    ids = keras.layers.StringLookup(vocabulary=["dog", "cat"])(words)
    tokens = keras.layers.TextVectorization(vocabulary=["bird", "dog"], output_sequence_length=2)(words)
    model = keras.Model(words, {"ids": ids, "tokens": tokens})
    expected = {name: value.numpy() for name, value in model(tf.constant(WORDS)).items()}
    np.testing.assert_equal(infer(TfRunner(LoadKeras(model)), words=WORDS), expected)
