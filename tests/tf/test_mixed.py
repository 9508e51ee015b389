"""Models that need TensorFlow for a part."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.models import assert_same, backends, infer, noise, python, reasons
from tests.tf.helpers import tf, traced
from trtkit import (
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    LoadFrozenGraph,
    LoadSavedModel,
    NoEngineError,
    OnnxFromTf,
    RunError,
    SaveTrtGraph,
    ShapeError,
    ShapeRange,
    TfRunner,
)

TF, TRT = "tensorflow", "tensorrt"
TEXT, TEXTS = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)


def picture(height, width, encode=tf.io.encode_jpeg):
    return encode(np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)).numpy()


def strings(*items):
    return np.array(items, object)


def network(images):
    features = tf.nn.relu(tf.nn.conv2d(images / 255, noise(3, 3, 3, 8), 1, "SAME"))
    return tf.reduce_mean(features, (1, 2)) @ noise(8, 3)


def dense(x):
    return tf.tanh(tf.sigmoid(x @ noise(x.shape[-1], 8)) @ noise(8, 8))


def decoded(data):
    return tf.image.resize(tf.io.decode_jpeg(data, 3), (16, 16))


def check(source, feeds, segments=None, **options):
    graph = CreateTrtGraph(source, **options)()
    assert segments in (None, backends(graph)), graph.report
    with TfRunner(source) as reference, CpuRunner(graph) as converted:
        for feed in feeds:
            expected, actual = reference.infer(feed), converted.infer(feed)
            for name in [name for name, array in expected.items() if array.dtype == object]:
                assert actual.pop(name).tolist() == expected.pop(name).tolist()
            assert_same(expected, actual, 1e-4)
    return graph


def frozen(graph_def, tmp_path, output):
    (tmp_path / "frozen.pb").write_bytes(graph_def.SerializeToString())
    return LoadFrozenGraph(tmp_path / "frozen.pb", outputs=[output])


def test_jpeg_in_and_label_out_needs_no_source_once_saved(tmp_path):
    (labels := tmp_path / "labels.txt").write_text("cat\ndog\nbird\n")
    module = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(labels), tf.int64, -1, tf.string, -2)
    module.table = tf.lookup.StaticHashTable(lines, "?")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "jpeg")], autograph=False)
    def serve(jpeg):
        scores = network(tf.map_fn(decoded, jpeg, fn_output_signature=tf.float32))
        return {"label": module.table.lookup(tf.argmax(scores, 1)), "scores": scores}

    tf.saved_model.save(module, tmp_path / "model", serve)
    feeds = [{"jpeg": strings(picture(20, 30))}, {"jpeg": strings(picture(9, 9), picture(40, 7))}]
    graph = check(LoadSavedModel(tmp_path / "model"), feeds, [TF, TRT, TF])
    assert [str(shapes) for shapes in graph.program.steps[1].shapes.values()] == ["[1, 16, 16, 3]"]
    assert {"DecodeJpeg", "LookupTableFindV2"} <= {fallback.op for fallback in graph.report.fallbacks}
    assert "decod" in " ".join(graph.report.advice)
    with pytest.raises(RunError, match="TensorFlow segment"):
        infer(CpuRunner(graph), jpeg=[b"no picture"])

    SaveTrtGraph(graph, tmp_path / "saved")()
    shutil.rmtree(tmp_path / "model")
    labels.unlink()
    (tmp_path / "image").write_bytes(picture(20, 30))
    code = """
        import sys, trtkit
        graph = trtkit.LoadTrtGraph(sys.argv[1])()
        sys.modules["tensorflow"] = None
        try:
            trtkit.CpuRunner(graph).__enter__()
        except trtkit.MissingPackageError:
            del sys.modules["tensorflow"]
            with trtkit.CpuRunner(graph) as runner:
                found = runner.infer({"jpeg": [open(sys.argv[2], "rb").read()] * 3})
            print(found["label"][2].decode(), *found["scores"][2])
    """
    label, *scores = python(code, tmp_path / "saved", tmp_path / "image").split()
    expected = serve(feeds[0]["jpeg"])
    assert label.encode() == expected["label"][0]
    np.testing.assert_allclose(np.float32(scores), expected["scores"][0], rtol=1e-4)


def test_any_kind_of_image_is_decoded_and_resized_before_the_engine():
    def model(data):
        return network(tf.image.resize(tf.io.decode_image(data, 3, expand_animations=False)[None], (16, 16)))

    feeds = [{"data": picture(5, 5000)}, {"data": picture(30, 20, tf.io.encode_png)}]
    check(traced(model, data=TEXT), feeds, [TF, TRT], on_new_shape="error")


def test_sizes_that_only_the_network_knows():
    def model(data):
        image = tf.io.decode_image(data)
        image.set_shape([None, None, None])
        return network(tf.image.resize(image, (16, 16))[None] - [1.0, 2.0, 3.0])

    check(traced(model, data=TEXT), [{"data": picture(20, 30)}], [TF, TRT], on_new_shape="error")
    source = traced(lambda text: dense(tf.strings.to_number(tf.strings.split(text))[None] @ noise(3, 4)), text=TEXT)
    check(source, [{"text": b"1 2 3"}], [TF, TRT], on_new_shape="error")


def test_a_size_from_the_data_gets_a_range_and_then_a_build(caplog):
    source = traced(lambda data: network(tf.cast(tf.io.decode_jpeg(data, 3), tf.float32)[None]), data=TEXT)
    check(source, [{"data": picture(*size)} for size in ((20, 30), (64, 17))], [TF, TRT])
    assert "Building" not in caplog.text
    check(source, [{"data": picture(4, 5)}] * 2)
    assert caplog.text.count("Building") == 1
    with pytest.raises(ShapeError, match="on_new_shape"):
        infer(CpuRunner(CreateTrtGraph(source, on_new_shape="error")), data=picture(4, 5))


def test_ragged_tokens_and_one_table_on_both_sides_of_the_engine():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b", "0", "1"], [1, 2, 3, 4]), 0)

    def model(text):
        ids = tf.ragged.map_flat_values(table.lookup, tf.strings.split(tf.strings.lower(text))).to_tensor()
        scores = dense(tf.reduce_sum(tf.tanh(tf.gather(noise(5, 4), ids) @ noise(4, 4)), 1))
        return scores, table.lookup(tf.strings.as_string(tf.argmax(scores, 1) % 2))

    feeds = [{"text": strings("A b c")}, {"text": strings("b", "a a b b a")}]
    shapes = {"text": ShapeRange((1,), (1,), (4,))}
    check(traced(model, text=TEXTS), feeds, [TF, TRT, TF], input_shapes=shapes, on_new_shape="error")


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (tf.math.lgamma, "no counterpart for Lgamma"),
        (lambda x: tf.math.imag(tf.signal.ifft(tf.signal.fft(tf.complex(x, x)) * 2j)), ""),
        (lambda x: tf.map_fn(tf.math.digamma, x), "Digamma"),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: tf.math.lgamma(x + 2), lambda: x), "Lgamma"),
        (lambda x: tf.reshape(tf.sparse.to_dense(tf.sparse.softmax(tf.sparse.from_dense(x))), (2, 8)), "Sparse"),
        (lambda x: tf.reshape(tf.transpose(x, tf.argsort(x[0, :2])), (2, 8)), "tf2onnx cannot convert"),
        (lambda x: tf.quantization.dequantize(*tf.quantization.quantize(x, -1.0, 1.0, tf.qint8)), ""),
        (lambda x: tf.cast(tf.nn.relu(tf.cast(x * 9, tf.int16)), tf.float32), "ONNX Runtime"),
    ],
)
def test_the_engines_keep_both_sides(middle, reason):
    source = traced(lambda x: dense(middle(dense(x))), x=(2, 4))
    graph = check(source, [{"x": noise(2, 4, seed=seed)} for seed in range(3)])
    assert backends(graph)[0] == backends(graph)[-1] == TRT
    assert reason in " ".join(reasons(graph).values())
    assert backends(graph) == [TRT, TF, TRT] or reason == "Sparse"


@pytest.mark.parametrize("form", ["tf1", "lowered"])
def test_loops_and_branches_of_switches_stay_whole(form, tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def model(data):
        scores = network(tf.map_fn(decoded, data, fn_output_signature=tf.float32))
        return tf.identity(tf.cond(scores[0, 0] > 0, lambda: tf.math.digamma(scores), lambda: -scores), name="y")

    if form == "lowered":
        function = tf.function(model, autograph=False).get_concrete_function(TEXTS)
        graph = convert_variables_to_constants_v2(function).graph
    else:
        tf.compat.v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                model(tf.compat.v1.placeholder(tf.string, [None], "data"))
        finally:
            tf.compat.v1.enable_control_flow_v2()
    feeds = [{"data": strings(picture(20, 30), picture(8, 8))}]
    converted = check(frozen(graph.as_graph_def(), tmp_path, "y"), feeds, [TF, TRT, TF], input_shapes={"data": (2,)})
    assert [str(shapes) for shapes in converted.program.steps[1].shapes.values()] == ["[2, 16, 16, 3]"]


@pytest.mark.parametrize(
    "tail",
    [
        lambda x: tf.map_fn(tf.cumsum, x),
        lambda x: tf.image.non_max_suppression_padded(x[:, :4], x[:, 4], 3, pad_to_max_output_size=True)[0],
    ],
)
def test_lists_in_lowered_loops(tail, tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = tf.function(lambda x: tf.identity(tail(dense(x)), name="y"), autograph=False)
    graph = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec((6, 4)))).graph
    check(frozen(graph.as_graph_def(), tmp_path, "y"), [{"x": noise(6, 4)}])


def test_what_cannot_convert_says_what_to_do():
    with pytest.raises(ConversionError, match=r"py_function.*outside the model"):
        CreateTrtGraph(traced(lambda x: tf.py_function(abs, [dense(x)], tf.float32), x=(2, 4)))()
    with pytest.raises(ConversionError, match=r"DecodeJpeg.*CreateTrtGraph"):
        OnnxFromTf(traced(decoded, data=TEXT))()
    with pytest.raises(NoEngineError, match="strings"):
        CreateTrtGraph(traced(lambda text: tf.strings.upper(text), text=TEXTS))()


CUSTOM_OP = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  int64_t sizes[] = {TF_Dim(x, 0), TF_Dim(x, 1)};
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, sizes, 2, TF_TensorByteSize(x), status);
  for (int i = 0; i < sizes[0] * sizes[1]; ++i) ((float*)TF_TensorData(y))[i] = 3 * ((float*)TF_TensorData(x))[i];
  TF_DeleteTensor(x), TF_DeleteTensor(y), TF_DeleteStatus(status);
}

static bool registered = [] {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Thrice");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Thrice", TF_NewKernelBuilder("Thrice", "CPU", nullptr, Compute, nullptr), status);
  return true;
}();
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_a_compiled_op_that_states_no_shape(tmp_path):
    (tmp_path / "op.cc").write_text(CUSTOM_OP)
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    subprocess.run(["g++", "-shared", "-fPIC", "op.cc", "-o", "op.so", *flags], cwd=tmp_path, check=True)
    thrice = tf.load_op_library(str(tmp_path / "op.so")).thrice
    check(traced(lambda x: dense(tf.reshape(thrice(dense(x)), (2, 8))), x=(2, 4)), [{"x": noise(2, 4)}], [TRT, TF, TRT])
