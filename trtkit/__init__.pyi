from ._version import __version__
from .compare.comparator import Comparator
from .compare.comparison import Comparison
from .compare.cosine import Cosine
from .compare.detections.validator import Detections
from .compare.findings import Failure
from .compare.results import RunResults
from .compare.tolerance import Tolerance
from .compare.top_k import TopK
from .compare.validators import Check, NoInf, NoNaN, Validator
from .cutoffs import Cutoffs
from .data import DataLoader, ImageFolder
from .debugging.bug_report import Reduction
from .debugging.layer_report import LayerComparison
from .debugging.layers import compare_layers
from .debugging.reduction import reduce_failure
from .debugging.tune_precision import TunePrecision
from .doctor.diagnosis import Diagnosis, Health, diagnose
from .errors import (
    ComparisonError,
    ConversionError,
    FeedError,
    FileError,
    MissingPackageError,
    NoEngineError,
    NoGpuError,
    OptionError,
    RunError,
    ShapeError,
    TrtkitError,
)
from .graph.report import Fallback, Report, Segment
from .graph.trt_graph import TrtGraph
from .inspecting.inspection import Inspection, inspect_file
from .loaders.base import Loader
from .loaders.checkpoint import LoadCheckpoint
from .loaders.conversion import CreateTrtGraph
from .loaders.graph import LoadEngine, LoadPlugins, LoadTrtGraph, SaveEngines, SaveTrtGraph
from .loaders.onnx import LoadOnnx, OnnxFromTf, SaveOnnx
from .loaders.precision import ConvertPrecision
from .loaders.recognising import LoadModel
from .loaders.surgery import EditGraph, ExtractSubgraph, FoldConstants, InferShapes, MarkOutputs, SetInputShapes
from .loaders.tf import LoadFrozenGraph, LoadKeras, LoadSavedModel, LoadTfFunction, SaveGraph
from .measuring.benchmark_report import Benchmark, Timing
from .measuring.benchmarking import benchmark
from .measuring.profile_report import Profile
from .measuring.profiling import profile
from .measuring.segment_time import LayerTime, SegmentTime
from .pipelines.conversion import assert_converts, check_conversion, keras_callback
from .runners.base import Activation, Runner
from .runners.converted import CpuRunner, TrtRunner, has_gpu
from .runners.function import FunctionRunner
from .runners.onnx import OnnxRunner
from .runners.tf import TfRunner
from .serving.tf_function import TfFunction, as_tf_function
from .serving.triton import ExportTriton
from .tensors import ShapeRange, TensorSpec
from .tf.graph import TfGraph
from .trt.gpu_array import GpuArray

__all__ = [
    "Activation",
    "Benchmark",
    "Check",
    "Comparator",
    "Comparison",
    "ComparisonError",
    "ConversionError",
    "ConvertPrecision",
    "Cosine",
    "CpuRunner",
    "CreateTrtGraph",
    "Cutoffs",
    "DataLoader",
    "Detections",
    "Diagnosis",
    "EditGraph",
    "ExportTriton",
    "ExtractSubgraph",
    "Failure",
    "Fallback",
    "FeedError",
    "FileError",
    "FoldConstants",
    "FunctionRunner",
    "GpuArray",
    "Health",
    "ImageFolder",
    "InferShapes",
    "Inspection",
    "LayerComparison",
    "LayerTime",
    "LoadCheckpoint",
    "LoadEngine",
    "LoadFrozenGraph",
    "LoadKeras",
    "LoadModel",
    "LoadOnnx",
    "LoadPlugins",
    "LoadSavedModel",
    "LoadTfFunction",
    "LoadTrtGraph",
    "Loader",
    "MarkOutputs",
    "MissingPackageError",
    "NoEngineError",
    "NoGpuError",
    "NoInf",
    "NoNaN",
    "OnnxFromTf",
    "OnnxRunner",
    "OptionError",
    "Profile",
    "Reduction",
    "Report",
    "RunError",
    "RunResults",
    "Runner",
    "SaveEngines",
    "SaveGraph",
    "SaveOnnx",
    "SaveTrtGraph",
    "Segment",
    "SegmentTime",
    "SetInputShapes",
    "ShapeError",
    "ShapeRange",
    "TensorSpec",
    "TfFunction",
    "TfGraph",
    "TfRunner",
    "Timing",
    "Tolerance",
    "TopK",
    "TrtGraph",
    "TrtRunner",
    "TrtkitError",
    "TunePrecision",
    "Validator",
    "__version__",
    "as_tf_function",
    "assert_converts",
    "benchmark",
    "check_conversion",
    "compare_layers",
    "diagnose",
    "has_gpu",
    "inspect_file",
    "keras_callback",
    "profile",
    "reduce_failure",
]
