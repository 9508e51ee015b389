import numpy as np
import pytest

from tests.debugging.faulty import FEEDS, chain, overflowing_product, spoiling
from tests.models import model, noise
from trtkit import CpuRunner, LoadFrozenGraph, LoadKeras, OptionError, compare_layers


def test_it_names_the_tensor_that_overflows(graph_runner):
    result = compare_layers(overflowing_product(), FEEDS, precision="FP16", runner=graph_runner)
    assert not result
    assert (result.first.name, result.first.step, result.bisected) == ("up", "engine", False)
    assert [layer.name for layer in result.layers] == ["turn", "positive", "up", "y"]
    assert all(0 < layer.errors["engine"] < 0.01 for layer in result.layers[:2])
    assert ("emulates TensorRT" in str(result)) == (graph_runner is CpuRunner)


def test_a_right_conversion_passes_in_groups(graph_runner):
    graphs = []
    result = compare_layers(chain(2), FEEDS, max_bytes=512, runner=lambda g: graphs.append(g) or graph_runner(g))
    assert result, result
    assert [layer.depth for layer in result.layers] == [1, 2, 3, 4, 5]
    assert [len(graph.outputs) for graph in graphs] == [1, 3, 3]


def test_a_fault_that_exposing_hides_is_bisected():
    def fused(node, graph):
        return node.name == "flip2" and "turn2" not in [output.name for output in graph.output]

    result = compare_layers(chain(6), FEEDS, runner=spoiling(fused))
    assert (result.first.name, result.bisected, result.outputs_pass) == ("turn2", True, False)


def test_what_cannot_be_paired_is_counted_and_names_stay_text(tmp_path):
    source = model(
        """(float[1,3,8,8] x) => (float[1,4,8,2] y) {
            conv = Conv(x, kernel)
            scaled = Mul(conv, gain)
            masked = Add(scaled, mask)
            soft = Softmax(masked)
            best, places = TopK(soft, k)
            y = Neg(best)
        }""",
        kernel=noise(4, 3, 1, 1),
        gain=noise(4, 1, 1),
        mask=np.float32([0] * 7 + [-np.inf]),
        k=np.int64([2]),
    )
    source.graph.node[3].output[0] = source.graph.node[4].input[0] = odd = "<script>\x1b"
    result = compare_layers(source, runner=CpuRunner)
    assert result, result
    assert [layer.name for layer in result.layers] == ["scaled", "masked", odd, "y"]
    assert sorted(result.left_out.values()) == [1, 2]
    result.save(tmp_path / "layers.html")
    for text in ((tmp_path / "layers.html").read_text(), result._repr_html_()):
        assert "<svg" in text and "&lt;script&gt;\\x1b" in text and "<script" not in text
    assert "\x1b" not in str(result)
    with pytest.raises(OptionError, match="html"):
        result.save(tmp_path / "layers.png")


def test_tensors_pair_across_layouts_and_folded_batch_norm():
    keras = pytest.importorskip("keras")
    layers = [keras.Input((8, 8, 8), batch_size=1)]  # every transpose of it has the same shape
    for _ in range(2):
        layers += [keras.layers.Conv2D(8, 3, padding="same"), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    network = keras.Sequential(layers)
    network.set_weights([np.abs(noise(*w.shape)) if w.ndim == 1 else noise(*w.shape) for w in network.get_weights()])
    result = compare_layers(LoadKeras(network), runner=CpuRunner)
    assert result, result
    assert "Relu" in [layer.op for layer in result.layers]
    assert len(result.layers) >= 4 and not any("Conv" in layer.op for layer in result.layers)
    assert all(layer.errors[step] < 1e-5 for layer in result.layers for step in ("export", "engine"))


@pytest.mark.parametrize("activation", ["swish", "gelu", "mish"])
def test_tensors_that_tensorflow_would_fuse_away_are_compared(activation):
    keras = pytest.importorskip("keras")
    layers = [keras.layers.Conv2D(4, 3, activation=activation), keras.layers.Dense(4, activation)]
    network = keras.Sequential([keras.Input((8, 8, 3), batch_size=1), *layers, keras.layers.Dense(2)])
    result = compare_layers(LoadKeras(network), runner=CpuRunner)
    assert result, result
    assert activation != "swish" or "Sigmoid" in [layer.op for layer in result.layers]


def test_a_fault_of_the_export_is_told_from_one_of_the_engine():
    from tests.tf.helpers import tf, traced

    def function(x):
        return {"y": tf.tanh(tf.math.erf(tf.sin(x, name="before"), name="culprit") * 3)}

    def wrong_erf(model):
        for node in model.graph:
            node.op_type = node.op_type.replace("Erf", "Cos")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trtkit.tf.export.correct_attributes", wrong_erf)
        result = compare_layers(traced(function, x=[4, 16]), FEEDS, runner=CpuRunner, cache=False)
    assert (result.first.name.rpartition("/")[2], result.first.step) == ("culprit", "export")
    assert not any("engine" in layer.faults for layer in result.layers)


def test_a_fused_batch_norm_gives_one_tensor():
    from tests.tf.helpers import tf, traced

    def function(x):
        normalised = tf.compat.v1.nn.fused_batch_norm(x, *np.abs(noise(4, 3)), is_training=False)[0]
        return {"y": tf.tanh(normalised)}

    result = compare_layers(traced(function, x=[1, 3, 3, 3]), runner=CpuRunner)
    assert result, result
    assert [layer.op for layer in result.layers].count("FusedBatchNormV3") == 1


def test_what_follows_a_selection_in_a_tf1_loop_is_left_out(tmp_path):
    from tests.tf.helpers import tf

    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.sin(tf.compat.v1.placeholder(tf.float32, [4, 16], "x"), name="before")
            turn = lambda i, best: (i + 1, best + tf.math.top_k(x, 2)[0])  # noqa: E731
            tf.tanh(tf.cos(tf.while_loop(lambda i, _: i < 2, turn, (0, tf.zeros([4, 2])))[1]), name="y")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    result = compare_layers(LoadFrozenGraph(tmp_path / "graph.pb", outputs=["y"]), FEEDS, runner=CpuRunner)
    assert result, result
    assert [(layer.name, bool(layer.errors)) for layer in result.layers] == [("before", True), ("y", False)]


@pytest.mark.parametrize(("precision", "scale"), [("FP32", 1), ("FP16", 1), ("FP16", 5000)])
def test_the_mean_of_centred_values_is_no_divergence(precision, scale):
    keras = pytest.importorskip("keras")
    network = keras.Sequential([keras.Input((8, 16), 2, name="x"), *(keras.layers.LayerNormalization() for _ in "ab")])
    feeds = [{"x": noise(2, 8, 16) * scale}]
    result = compare_layers(network, feeds, precision=precision, runner=CpuRunner, convert_with_data=True)
    assert result, result
    assert "zero but for rounding" in str(result)


@pytest.mark.parametrize(
    ("ending", "culprit"),
    [
        ("y = Sub(centred, rest)", None),
        ("up = Mul(rest, large)  y = Add(centred, up)", "rest"),
        ("flip = Neg(centred)  y = Sub(flip, rest)", "flip"),
        ("flip = Neg(centred)  late = Tanh(flip)  y = Sub(late, rest)", "flip"),
    ],
)
def test_what_rounding_leaves_of_a_sum_is_named_only_if_it_does_harm(ending, culprit):
    source = model(
        f"""(float[4,16] x) => (float[4,16] y) {{
            mean = ReduceMean(x, last)  centred = Sub(x, mean)  rest = ReduceMean(centred, last)  {ending}
        }}""",
        last=np.int64([-1]),
        large=np.float32(3e4),
    )
    result = compare_layers(source, FEEDS, precision="FP16", runner=spoiling(lambda *_: True))
    assert (result.first and result.first.name) == culprit, result
