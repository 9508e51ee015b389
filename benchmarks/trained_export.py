"""Download trained models from Hugging Face, and write each as ONNX with real inputs, for `benchmarks.verdicts`.

    python -m benchmarks.trained_export FOLDER [NAME ...]

Needs torch, torchvision, onnx, onnxscript, transformers, timm and scikit-image, and the program espeak-ng.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.signal
import skimage.data
import skimage.transform
import timm
import torch
import transformers

Feeds = list[dict[str, np.ndarray]]

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
SENTENCES = (
    "Maria Lopez left Madrid in March to work for Siemens in Munich, and she has never regretted it.",
    "The film is far too long, and its jokes fall flat.",
    "What a wonderful surprise!",
    "Water boils at a lower temperature on a mountain, because the air there presses on it less than it does at sea.",
)
QUESTION = "Why does water boil sooner in the hills?"
TOKENS, SAMPLE_RATE, SECONDS = 24, 16_000, 2
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Outputs(torch.nn.Module):
    """Gives the chosen fields of a model's result."""

    def __init__(self, model: torch.nn.Module, fields: list[str], **options: Any) -> None:
        super().__init__()
        self.model, self.fields, self.options = model, fields, options

    def forward(self, feed: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        result = self.model(**feed, **self.options)
        return [result[field] for field in self.fields] if isinstance(result, dict) else [result]


def photographs(name: str) -> Feeds:
    images = (skimage.transform.resize(getattr(skimage.data, photo)(), (224, 224)) for photo in PHOTOGRAPHS)
    mean, deviation = IMAGENET
    return [{name: ((image - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32)} for image in images]


def sentences(source: str, question: str | None, tokens: int) -> Feeds:
    """The short ones are padded."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"max_length": tokens, "padding": "max_length", "truncation": True, "return_tensors": "np"}
    return [dict(tokenizer(*filter(None, [question, sentence]), **options)) for sentence in SENTENCES]


def spoken(sentence: str) -> np.ndarray:
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["espeak-ng", "-w", file.name, sentence], check=True)
        rate, samples = scipy.io.wavfile.read(file.name)
    return scipy.signal.resample_poly(samples / 2**15, SAMPLE_RATE, rate).astype(np.float32)


def speech(source: str, **options: Any) -> Feeds:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    options |= {"sampling_rate": SAMPLE_RATE, "padding": "max_length", "truncation": True, "return_tensors": "np"}
    return [dict(extractor(spoken(sentence), **options)) for sentence in SENTENCES]


def load(kind: str, source: str) -> torch.nn.Module:
    # torch.export fails on T5 with fused attention.
    return getattr(transformers, kind).from_pretrained(source, dtype=torch.float32, attn_implementation="eager")


def timm_model(source: str) -> tuple[Outputs, Feeds]:
    return Outputs(timm.create_model(f"hf-hub:{source}", pretrained=True), ["logits"]), photographs("x")


def image_model(kind: str, source: str, *fields: str) -> tuple[Outputs, Feeds]:
    return Outputs(load(kind, source), list(fields)), photographs("pixel_values")


def text_model(
    kind: str, source: str, *fields: str, question: str | None = None, tokens: int = TOKENS, **options: Any
) -> tuple[Outputs, Feeds]:
    return Outputs(load(kind, source), list(fields), **options), sentences(source, question, tokens)


def whisper_encoder(source: str) -> tuple[Outputs, Feeds]:
    return Outputs(load("WhisperModel", source).encoder, ["last_hidden_state"]), speech(source)


def wav2vec2(source: str) -> tuple[Outputs, Feeds]:
    return Outputs(load("AutoModelForCTC", source), ["logits"]), speech(source, max_length=SECONDS * SAMPLE_RATE)


MODELS: dict[str, Callable[[], tuple[Outputs, Feeds]]] = {
    "resnet18": partial(timm_model, "timm/resnet18.a1_in1k"),
    "minilm": partial(text_model, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2", "last_hidden_state"),
    "minilm-reranker": partial(
        text_model,
        "AutoModelForSequenceClassification",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "logits",
        question=QUESTION,
        tokens=32,
    ),
    "distilbert-sst2": partial(
        text_model,
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "logits",
    ),
    "distilbert-squad": partial(
        text_model,
        "AutoModelForQuestionAnswering",
        "distilbert/distilbert-base-cased-distilled-squad",
        "start_logits",
        "end_logits",
        question=QUESTION,
        tokens=32,
    ),
    "distilgpt2": partial(
        text_model, "AutoModelForCausalLM", "distilbert/distilgpt2", "logits", tokens=8, use_cache=False
    ),
    "t5-small-encoder": partial(text_model, "T5EncoderModel", "google-t5/t5-small", "last_hidden_state"),
    "resnet50": partial(image_model, "AutoModelForImageClassification", "microsoft/resnet-50", "logits"),
    "dinov2-small": partial(image_model, "AutoModel", "facebook/dinov2-small", "last_hidden_state", "pooler_output"),
    "detr-resnet50": partial(
        image_model, "AutoModelForObjectDetection", "facebook/detr-resnet-50", "logits", "pred_boxes"
    ),
    "whisper-tiny-encoder": partial(whisper_encoder, "openai/whisper-tiny"),
    "wav2vec2-base": partial(wav2vec2, "facebook/wav2vec2-base-960h"),
    # The tolerances were not chosen on these.
    "vit-base": partial(image_model, "AutoModelForImageClassification", "google/vit-base-patch16-224", "logits"),
    "e5-small": partial(text_model, "AutoModel", "intfloat/e5-small-v2", "last_hidden_state"),
    "bert-ner": partial(text_model, "AutoModelForTokenClassification", "dslim/bert-base-NER", "logits"),
}


def export(model: Outputs, feeds: Feeds, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"feed{index}.npz", **feed)
    example = {name: torch.from_numpy(array) for name, array in feeds[0].items()}
    names = {"input_names": list(example), "output_names": model.fields}
    program = torch.onnx.export(model.eval(), kwargs={"feed": example}, opset_version=18, verbose=False, **names)
    program.save(folder / "model.onnx", external_data=False)


if __name__ == "__main__":
    for name in sys.argv[2:] or MODELS:
        export(*MODELS[name](), Path(sys.argv[1]) / name)
        print(name, flush=True)
