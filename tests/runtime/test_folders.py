"""The quick way with a run's folder agrees with the thorough one, or declines."""

import os

import pytest

from runner_source import folders


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_text("kept")
    (tmp_path / "run/work/inner").mkdir(parents=True)
    (tmp_path / "run/work/file").write_bytes(b"x" * 10_000)
    (tmp_path / "run/work/link").symlink_to(tmp_path / "outside")
    return tmp_path / "run"


def test_a_few_entries_are_measured_and_removed_without_following_links(folder):
    size_bytes = folders.measure_if_small(str(folder))
    assert size_bytes == folders.measure(str(folder)) == folders.remove(str(folder))
    assert (folder.exists(), (folder.parent / "outside/kept").exists()) == (False, True)


def test_only_the_folder_of_a_run_that_made_nothing_is_flat(folder):
    size_bytes = folders.measure(str(folder))
    assert folders.remove_if_flat(str(folder)) is None
    assert folders.measure(str(folder)) == size_bytes
    folders.remove(str(folder / "work"))
    (folder / "work").mkdir()
    (folder / "link").symlink_to(folder.parent / "outside")
    assert folders.remove_if_flat(str(folder)) == 2 * folders.ENTRY_BYTES
    assert (folder.exists(), (folder.parent / "outside/kept").exists()) == (False, True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: (folder / "large").write_bytes(b"x" * 2**20),
        lambda folder: [(folder / f"{n}").touch() for n in range(100)],
        lambda folder: os.link(folder / "work/file", folder / "twin"),
        lambda folder: (folder.rename(folder.parent / "moved"), folder.symlink_to("outside")),
        lambda folder: folder.chmod(0o555),
    ],
    ids=["large", "many", "hard link", "itself a link", "closed to its owner"],
)
def test_anything_more_is_left_to_the_thorough_way(folder, spoil):
    spoil(folder)
    assert folders.measure_if_small(str(folder)) is None
