import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import trtkit

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
settings.register_profile(
    "trtkit", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("trtkit")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not trtkit.has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_engines_from_other_tests(private_cache):
    shutil.rmtree(Path(os.environ["TRTKIT_CACHE_DIR"], "engines-v1"), ignore_errors=True)


@pytest.fixture(params=["CpuRunner", pytest.param("TrtRunner", marks=pytest.mark.gpu)])
def graph_runner(request):
    """Each runner of a TrtGraph, so that one test checks the CPU's emulation and the GPU."""
    return getattr(trtkit, request.param)


@pytest.fixture
def without_gpu():
    if trtkit.has_gpu():
        pytest.skip("needs a machine with no GPU")
