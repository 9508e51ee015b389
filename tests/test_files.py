import pytest

from trtkit import FileError
from trtkit.cache import Shelf
from trtkit.files import atomic_write, files_below
from trtkit.watch import recording, watch_path


def test_an_interrupted_write_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_folder_is_not_overwritten(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(FileError, match="Cannot write"), atomic_write(tmp_path / "folder") as file:
        file.write(b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_change_behind_a_linked_folder_is_seen_and_a_link_back_up_is_not_followed(tmp_path):
    (data := tmp_path / "data").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").write_bytes(b"old")
    (data / "linked").symlink_to("../elsewhere")
    (data / "linked/up").symlink_to(data)
    (data / "itself").symlink_to(".")
    assert list(files_below(data)) == [data / "linked/a"]
    with recording() as checks:
        watch_path(data)
    assert checks[0]()
    (tmp_path / "elsewhere/a").write_bytes(b"new")
    assert not checks[0]()


def test_a_cache_of_no_size_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRTKIT_CACHE_GB", "1")
    (shelf := Shelf("things", share=1)).put("key", 0, lambda path: path.touch())
    assert shelf.find("key") == tmp_path / "things/key"
    monkeypatch.setenv("TRTKIT_CACHE_GB", "0")
    assert shelf.find("key") is None
