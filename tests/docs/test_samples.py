"""Run the manual's samples: a page's in order, in one namespace and one temporary folder.

The namespace starts empty, so a page shows its imports. The folder gets those of `sample_files.FILES` that a sample
names, and `pages` says how to mark a block. With no GPU, `CpuRunner` stands in for `TrtRunner`. One page alone:

    pytest tests/docs -k saving
"""

import ast
import functools
import glob
import importlib.util
import inspect
import re
import shutil

import pytest

import trtkit
from tests.docs.pages import PACKAGES, PAGES, samples
from tests.docs.sample_files import FILES, FROM_TENSORFLOW
from trtkit.cli.main import main

each_page = pytest.mark.parametrize("page", [page for page in PAGES if any(samples(page))], ids=lambda page: page.stem)
INSTALLED = {package for package in PACKAGES if importlib.util.find_spec(package)}


@pytest.fixture(scope="session")
def sample_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample_files")

    @functools.cache
    def make(name):
        FILES[name](folder / name)
        return folder / name

    return make


def named_files(sample):
    """Leaving out a command's output, which must not exist yet."""
    text = re.sub(r" (-o|--output) \S+", "", sample.text)
    return {name for name in FILES if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text)}


def uses_tensorflow(sample):
    imports = re.search(r"^\s*(import|from) (tensorflow|keras)\b", sample.text, re.MULTILINE)
    return bool(imports or named_files(sample) & FROM_TENSORFLOW.keys())


def parse(sample):
    """With the page's own line numbers, for tracebacks."""
    return ast.parse("\n" * (sample.line - 1) + sample.text, str(sample.page))


def run_code(sample, namespace, runner):
    tree = parse(sample)
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.name == "TrtRunner":
            node.name, node.asname = runner, node.asname or node.name
        elif isinstance(node, ast.Attribute) and node.attr == "TrtRunner":
            node.attr = runner
    exec(compile(tree, str(sample.page), "exec"), namespace)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
            namespace[node.name]()


def run_command(sample):
    words = [each for word in sample.arguments for each in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
    assert main(words) == sample.status, f"{sample}: {sample.text}"


@each_page
def test_the_samples_run(page, graph_runner, sample_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    at_hand = INSTALLED | ({"gpu"} if graph_runner is trtkit.TrtRunner else set())
    namespace, lacked_tensorflow = {"__name__": "__main__"}, False
    for sample in samples(page):
        if not sample.needs <= at_hand:
            continue
        if uses_tensorflow(sample) and "tensorflow" not in at_hand:
            lacked_tensorflow = True
            continue
        for name in named_files(sample):
            if not (tmp_path / name).exists():
                source = sample_file(name)
                (shutil.copytree if source.is_dir() else shutil.copy)(source, name)
        try:
            if sample.arguments is None:
                run_code(sample, namespace, graph_runner.__name__)
            else:
                run_command(sample)
        except (NameError, trtkit.FileError):  # perhaps what a sample that was passed over would have made
            if not lacked_tensorflow:
                raise
    if lacked_tensorflow:
        pytest.skip("the samples that need no TensorFlow passed")


@each_page
def test_the_samples_use_real_names_and_options(page):
    """Also those that cannot run here."""
    imported = {}
    for sample in samples(page):
        for node in ast.walk(parse(sample)) if sample.arguments is None else ():
            if isinstance(node, ast.ImportFrom) and node.module == "trtkit":
                imported |= {alias.asname or alias.name: getattr(trtkit, alias.name) for alias in node.names}
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "trtkit":
                getattr(trtkit, node.attr)
            elif (
                isinstance(node, ast.Call)
                and (called := ast.unparse(node.func).removeprefix("trtkit.")) in trtkit.__all__
            ):
                assert called in imported or isinstance(node.func, ast.Attribute), f"{sample} does not import {called}"
                options = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                inspect.signature(getattr(trtkit, called)).bind_partial(*node.args, **options)
