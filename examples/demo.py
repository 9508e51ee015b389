"""Convert a trained ResNet-50 to FP16, classify a photograph, and check the answers against TensorFlow."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["KERAS_BACKEND"] = "tensorflow"

import tensorflow as tf

tf.config.set_visible_devices([], "GPU")  # Keras would take the memory that TensorRT needs

import keras_hub
import numpy as np
import skimage.data

from trtkit import Comparator, CpuRunner, CreateTrtGraph, LoadKeras, TfRunner, TrtRunner, has_gpu

print("Loading ResNet-50 (timm/resnet50.a1_in1k from huggingface.co) ...")
classifier = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet50.a1_in1k")
photographs = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.astronaut()]
feeds = [{"image": np.asarray(classifier.preprocessor(photograph[None]))} for photograph in photographs]

print("Converting to FP16 and building the engine ...")
graph = LoadKeras(classifier, input_signature=[tf.TensorSpec((None, 224, 224, 3), name="image")])
trt_graph = CreateTrtGraph(graph, precision="FP16")
print(trt_graph().report)

if has_gpu():
    print("\nRunning the engine on the GPU, with TrtRunner.")
    runner = TrtRunner(trt_graph)
else:
    print("\nThere is no GPU, so CpuRunner runs the same converted graph, rounding as FP16 does.")
    runner = CpuRunner(trt_graph)

with runner:
    logits = runner.infer(feeds[0])["predictions"]
    print("The photograph of a cat is:")
    for label, logit in keras_hub.utils.decode_imagenet_predictions(logits)[0][:3]:
        print(f"  {label:<14} logit {logit:5.2f}")
    comparison = Comparator().run([TfRunner(graph), runner], data=feeds, warm_up=2)

print(comparison)
comparison.raise_if_failed()
