import os

import pytest

from trtkit.trt.kernel_cache import KernelCache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels-v1"


def test_entries_are_private_and_keyed_by_engine_and_gpu(folder):
    KernelCache(b"plan", "A").write(b"kernels")
    found = [KernelCache(*key).read() for key in [(b"plan", "A"), (b"plan", "B"), (b"other", "A")]]
    assert found == [b"kernels", None, None]
    assert folder.stat().st_mode & 0o077 == 0


def test_a_damaged_entry_is_ignored(folder):
    KernelCache(b"plan", "A").write(b"kernels")
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert KernelCache(b"plan", "A").read() is None


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_GB", str(20 * 250 / 2**30))
    for plan in (b"a", b"b"):
        KernelCache(plan, "A").write(bytes(100))
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    KernelCache(b"a", "A").read()
    KernelCache(b"c", "A").write(bytes(100))
    assert [KernelCache(plan, "A").read() is not None for plan in (b"a", b"b", b"c")] == [True, False, True]


def test_an_unwritable_cache_is_a_warning(folder, caplog):
    folder.write_text("a file in the way")
    KernelCache(b"plan", "A").write(b"kernels")
    assert "TRTKIT_CACHE_DIR" in caplog.text
