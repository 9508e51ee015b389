import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from trtkit import FeedError, FileError, ImageFolder, OptionError, ShapeRange, TensorSpec
from trtkit.data import count_feeds, iterate_feeds

COLOUR = (204, 102, 51)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")


def read(data, dtype="uint8", shape=(1, None, None, 3), plan=None):
    inputs, planned = {"image": TensorSpec(dtype, shape)}, {"image": [plan]} if plan else {}
    images = [feed["image"] for feed in iterate_feeds(data, inputs, planned)]
    assert count_feeds(data, inputs, planned) == len(images)
    assert all(image.dtype == dtype and inputs["image"].admits(image.shape) for image in images)
    return images


def plain(mode="RGB"):
    return Image.new("RGB", (8, 6), COLOUR).convert(mode)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.filterwarnings("error")
def test_a_folder_as_people_keep_it(tmp_path):
    palette = plain().quantize()
    images = {"1.JPG": plain(), "2.png": plain("RGBA"), "3.bmp": plain(), "4.gif": palette, "5.jpeg": plain("CMYK")}
    images |= {"6.webp": plain(), "10.TIF": plain("CMYK"), "a/1.png": plain("L"), "a/2.png": plain("LA")}
    images |= {"a/3.png": Image.new("1", (8, 6), 1), ".hidden/1.png": plain(), "__MACOSX/1.png": plain()}
    for name, image in images.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    palette.save(tmp_path / "7.png", transparency=b"\x80")
    for stray in "Thumbs.db", ".DS_Store", "._1.JPG", "labels.txt", "annotations.json":
        (tmp_path / stray).write_text("stray")
    expected = [COLOUR] * 8 + [(127,) * 3] * 2 + [(255,) * 3]
    np.testing.assert_allclose([image[0, 3, 3] for image in read(tmp_path)], expected, atol=3)
    np.testing.assert_allclose([image[0, 0, 0] for image in read(tmp_path, shape=(1, 2, 2, 1))][:10], 127, atol=3)
    assert [image[0, 0, 3] for image in read(tmp_path, shape=(2, 2, 4))] == [255] * 6 + [128] + [255] * 4


@pytest.mark.parametrize(("file", "order"), [("a.png", "<"), ("a.tif", "<"), ("a.tif", ">"), ("a.pgm", "<")])
def test_sixteen_bits_are_scaled(tmp_path, file, order):
    Image.fromarray(np.array([[0, 300, 32896, 65535]], f"{order}u2")).save(tmp_path / file)
    assert read(tmp_path)[0][0, 0].T.tolist() == [[0, 1, 128, 255]] * 3
    assert read(tmp_path, "uint16", (1, 4, 1))[0].ravel().tolist() == [0, 300, 32896, 65535]
    np.testing.assert_allclose(read(tmp_path, "float32")[0][0, 0, :, 0], [0, 300 / 65535, 128 / 255, 1], rtol=1e-6)


@pytest.mark.parametrize("file", ["a.png", "a.tif", "a.webp"])
def test_exif_rotation(tmp_path, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / file, exif=exif, lossless=True)
    np.testing.assert_array_equal(read(tmp_path)[0][0], PIXELS)


def test_a_large_rotated_jpeg_shrinks_as_it_would_from_full_size(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.fromarray(PIXELS).resize((1200, 900), Image.Resampling.BICUBIC)
    upright.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=95)
    expected = np.asarray(upright.resize((64, 48), Image.Resampling.BILINEAR), int)
    assert np.abs(read(tmp_path, shape=(48, 64, 3))[0] - expected).mean() < 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (None, PIXELS[None]),
        ((None,) * 4, PIXELS[None]),
        ((None, 3, None, None), PIXELS.transpose(2, 0, 1)[None]),
        ((None, None, 6, 8), PIXELS.transpose(2, 0, 1)[None]),
        ((3, 6, 8), PIXELS.transpose(2, 0, 1)),
        ((None, None, 3), PIXELS),
        ((None, 6, 8), np.asarray(Image.fromarray(PIXELS).convert("L"))[None]),
    ],
)
def test_layouts(photo, shape, expected):
    np.testing.assert_array_equal(read(photo, shape=shape)[0], expected, strict=True)


def test_sizes(photo):
    assert read(photo, shape=(1, 12, None, 3))[0].shape == (1, 12, 16, 3)
    assert read(photo, plan=ShapeRange.covering([(1, 5, 7, 3)]))[0].shape == (1, 5, 7, 3)
    assert read(photo, plan=ShapeRange.covering([(1, 5, 7, 3), (1, 9, 9, 3)]))[0].shape == (1, 6, 8, 3)
    assert read(ImageFolder(photo, size=(2, 5)))[0].shape == (1, 2, 5, 3)


def test_a_fixed_batch_is_filled(tmp_path):
    for index in range(5):
        Image.new("L", (index + 1, 2), index).save(tmp_path / f"{index}.png")
    for data in tmp_path, sorted(tmp_path.iterdir()):
        batches = read(data, shape=(3, None, None, 3))
        assert [batch[:, 0, 0, 0].tolist() for batch in batches] == [[0, 1, 2], [3, 4, 3]]


@pytest.mark.parametrize("shape", [(), (None,), (2, 1)])
def test_a_string_input_gets_the_bytes(photo, shape):
    assert set(read(photo, object, shape)[0].flat) == {photo.read_bytes()}


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        ("float32", {}, PIXELS / 255),
        (ml_dtypes.bfloat16, {"value_range": (0, 255)}, PIXELS),
        ("int8", {}, PIXELS - 128.0),
        ("int32", {}, PIXELS),
        ("float32", {"value_range": (-1, 1)}, PIXELS / 127.5 - 1),
        ("float32", {"value_range": np.array([-1, 1])}, PIXELS / 127.5 - 1),
        ("float32", {"mean": (0.4, 0.5, 0.6), "std": 0.25}, (PIXELS / 255 - (0.4, 0.5, 0.6)) * 4),
        ("float32", {"preprocess": lambda image: image[..., ::-1] - 100}, PIXELS[..., ::-1] - 100.0),
    ],
)
def test_values(photo, dtype, options, expected):
    np.testing.assert_allclose(read(ImageFolder(photo, **options), dtype)[0][0].astype(float), expected, atol=1e-6)


def test_other_inputs(photo):
    inputs = {"scale": TensorSpec("float32", (1,)), "image": TensorSpec("uint8", (6, 8, 3))}
    (feed,) = ImageFolder(photo, values={"scale": 2}).feeds(inputs)
    assert (feed["image"].tolist(), feed["scale"].tolist()) == (PIXELS.tolist(), [2])
    assert next(ImageFolder(photo, input="x:0").feeds({}))["x"].shape == (1, 6, 8, 3)
    with pytest.raises(FeedError, match=r"'scale', 'image'.*values="):
        list(iterate_feeds(photo, inputs))
    with pytest.raises(FeedError, match="does not take images"):
        read(photo, "float32", (None, 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (1, 2, 3)}, "height, width"),
        ({"size": 9}, "Leave size out"),
        ({"std": 0}, "positive"),
        ({"value_range": ([0, 0, 0], [1, 2, 3])}, "two numbers"),
        ({"mean": (1, 2)}, "one for each channel"),
        ({"value_range": (-1, 1)}, "do not suit the input's uint8"),
        ({"mean": 1, "preprocess": abs}, "takes the place"),
        ({"input": "imag"}, "Did you mean 'image'"),
    ],
)
def test_bad_options(photo, options, message):
    with pytest.raises(OptionError, match=message):
        read(ImageFolder(photo, **options), shape=(1, 6, 8, 3))


@pytest.mark.parametrize("dtype", ["uint8", object])
@pytest.mark.parametrize(
    ("file", "length", "message"),
    [("b.png", 90, "truncated"), ("b.jpg", 0, "damaged"), ("b.HEIC", 4, "pillow-heif"), ("b.nef", None, "raw file")],
)
def test_an_unreadable_image_is_never_skipped(photo, dtype, file, length, message):
    photo.with_name(file).write_bytes(photo.read_bytes()[:length])
    with pytest.raises(FileError, match=f"{file}.*{message}"):
        read(photo.parent, dtype, None)


def test_a_decompression_bomb_is_refused(tmp_path):
    (tmp_path / "a.pbm").write_bytes(b"P4 50000 50000 ")
    with pytest.raises(FileError, match=r"a\.pbm.*MAX_IMAGE_PIXELS"):
        read(tmp_path)


def test_unclear_folders(photo):
    np.save(photo.with_name("labels.npy"), [1])
    with pytest.raises(FileError, match=r"both images.*ImageFolder"):
        read(photo.parent)
    assert len(read(ImageFolder(photo.parent))) == 1
    photo.with_name("empty").mkdir()
    for data in photo.with_name("empty"), ImageFolder(photo.with_name("empty")):
        with pytest.raises(FileError, match="holds no"):
            read(data)
