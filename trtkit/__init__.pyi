from ._version import __version__
from .compare.comparator import Comparator
from .compare.comparison import Comparison
from .compare.detections.validator import Detections
from .compare.findings import Failure
from .compare.validators import NoInf, NoNaN, Tolerance, Validator
from .cutoffs import Cutoffs
from .data import DataLoader, ImageFolder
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
from .loaders.base import Loader
from .loaders.graph import CreateTrtGraph, LoadTrtGraph, SaveTrtGraph
from .loaders.onnx import LoadOnnx, OnnxFromTf, SaveOnnx
from .loaders.tf import LoadFrozenGraph, LoadKeras, LoadSavedModel, LoadTfFunction
from .runners.base import Activation, Runner
from .runners.converted import CpuRunner, TrtRunner, has_gpu
from .runners.function import FunctionRunner
from .runners.onnx import OnnxRunner
from .runners.tf import TfRunner
from .tensors import ShapeRange, TensorSpec
from .tf.graph import TfGraph

__all__ = [
    "Activation",
    "Comparator",
    "Comparison",
    "ComparisonError",
    "ConversionError",
    "CpuRunner",
    "CreateTrtGraph",
    "Cutoffs",
    "DataLoader",
    "Detections",
    "Failure",
    "Fallback",
    "FeedError",
    "FileError",
    "FunctionRunner",
    "ImageFolder",
    "LoadFrozenGraph",
    "LoadKeras",
    "LoadOnnx",
    "LoadSavedModel",
    "LoadTfFunction",
    "LoadTrtGraph",
    "Loader",
    "MissingPackageError",
    "NoEngineError",
    "NoGpuError",
    "NoInf",
    "NoNaN",
    "OnnxFromTf",
    "OnnxRunner",
    "OptionError",
    "Report",
    "RunError",
    "Runner",
    "SaveOnnx",
    "SaveTrtGraph",
    "Segment",
    "ShapeError",
    "ShapeRange",
    "TensorSpec",
    "TfGraph",
    "TfRunner",
    "Tolerance",
    "TrtGraph",
    "TrtRunner",
    "TrtkitError",
    "Validator",
    "__version__",
    "has_gpu",
]
