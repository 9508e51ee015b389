"""A detector's postprocessing in plain NumPy, with the Object Detection API's outputs."""

import numpy as np

from trtkit import Cutoffs

CUTOFFS = Cutoffs(0.3, 0.6, per_class=12, total=30, two_stage=False)
FINAL = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]
NOISE = {"FP32": 1e-5, "TF32": 1e-2, "FP16": 2e-2}


def heads(seed):
    """Boxes that crowd around a few objects, some past the border, and logits for the background and four classes."""
    random = np.random.default_rng(seed)
    centres = np.repeat(random.uniform(0.1, 0.9, (12, 2)), 10, axis=0) + random.normal(0, 0.025, (120, 2))
    halves = random.uniform(0.1, 0.16, (120, 2))
    return np.hstack([centres - halves, centres + halves]), random.normal(-2.5, 1.8, (120, 5))


def rounded(boxes, logits, precision, seed):
    random, noise = np.random.default_rng(seed + 1), NOISE[precision]
    return boxes + random.uniform(-noise, noise, boxes.shape) / 40, logits + random.uniform(-noise, noise, logits.shape)


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def detect(boxes, logits, cutoffs=CUTOFFS):
    boxes, scores, kept = np.float32(boxes), np.float32(1 / (1 + np.exp(-logits))), []
    for label in range(1, scores.shape[1]):
        rows = []
        for row in np.argsort(-scores[:, label], kind="stable"):
            if scores[row, label] <= cutoffs.score or len(rows) == cutoffs.per_class:
                break
            if all(iou(boxes[row], boxes[other]) <= cutoffs.overlap for other in rows):
                rows.append(row)
        kept += [(row, label) for row in rows]
    rows, labels = np.array(sorted(kept, key=lambda at: -scores[at])[: cutoffs.total], int).reshape(-1, 2).T
    found = {
        "boxes": boxes[rows].clip(0, 1),
        "scores": scores[rows, labels],
        "classes": labels,
        "multiclass_scores": scores[rows],
        "anchor_indices": rows,
        "keypoints": boxes[rows].reshape(-1, 2, 2),
        "masks": scores[rows, labels, None, None] * np.tri(5),
    }
    outputs = {f"detection_{name}": padded(values, cutoffs.total) for name, values in found.items()}
    raw = {"raw_detection_boxes": boxes[None], "raw_detection_scores": scores[None]}
    return outputs | raw | {"num_detections": np.float32([len(rows)])}


def padded(values, rows):
    return np.float32(np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]))]))[None]


def listed(detections, rows=3):
    """The outputs for a list of (box, score, class)."""
    boxes, scores, classes = (np.array([each[k] for each in detections]) for k in range(3))
    arrays = [padded(values, rows) for values in (boxes.reshape(-1, 4), scores, classes)]
    return dict(zip(FINAL, [*arrays, np.float32([len(detections)])], strict=True))


def final(outputs):
    """With no raw outputs."""
    return {name: outputs[name] for name in [*FINAL, "detection_masks"]}
