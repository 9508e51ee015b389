"""NMS and crops."""

from __future__ import annotations

import numpy as np

from trtkit.onnx.editing import OWN_DOMAIN
from trtkit.tf.corrections.edit import Correction, Edit
from trtkit.tf.editing import SELECT_BOXES


def _crop_and_resize(op: Edit) -> None:
    """The result is float32 whatever the image is."""
    op.feed(0, op.cast(op.inputs[0], np.float32))


def _nms(op: Edit) -> None:
    """ONNX's takes only float32."""
    for index, tensor in enumerate(op.inputs):
        if op.dtype(tensor) == np.float16:
            op.feed(index, op.cast(tensor, np.float32))


def _own_nms(op: Edit) -> None:
    """`express_nms` finishes these."""
    node = op.node
    if node.type == "PyFunc" and op.attribute("token") != SELECT_BOXES:
        return
    if node.type == "NonMaxSuppressionV5" and op.constant(5) == 0 and op.dtype() == np.float32:
        return
    node.domain, node.skip_conversion = OWN_DOMAIN, True


CORRECTIONS: dict[str, Correction] = {
    "CropAndResize": _crop_and_resize,
    **dict.fromkeys(("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4"), _nms),
    **dict.fromkeys(("PyFunc", "NonMaxSuppressionV5", "CombinedNonMaxSuppression"), _own_nms),
}
