"""A folder of any shape costs the supervisor bounded memory, and nothing is lost in silence."""

import errno
import os
import tracemalloc
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remote_runtime import Runtime
from remote_runtime.host import attempt, bundle
from runner_source import folders, walk
from runner_source.supervisor import listing
from runner_source.supervisor.listing import KnownFiles, Listing

trees = st.recursive(st.none(), lambda inner: st.dictionaries(st.sampled_from("abcé"), inner))


def build(path, tree):
    path.touch() if tree is None else path.mkdir()
    for name, inner in (tree or {}).items():
        build(path / name, inner)


def listed(folder, before=None):
    look = Listing(str(folder), before or KnownFiles(str(folder.parent)), None)
    for _ in look.steps():
        pass
    look.known.close()
    return look


@settings(max_examples=60)
@given(tree=trees, batch=st.sampled_from([1, 2, 250]), is_disk_full=st.booleans())
def test_the_walk_finds_everything_once_and_folders_last(
    tmp_path_factory, tree, batch, is_disk_full
):
    top = tmp_path_factory.mktemp("walk") / "top"
    build(top, {"tree": tree})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(walk, "_STEPS_A_BATCH", batch)
        if is_disk_full:
            patch.setattr(os, "pwrite", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
        names = [entry.prefix + entry.name for entry in walk.walk(str(top))]
        assert sorted(names) == sorted(str(path.relative_to(top)) for path in top.rglob("*"))
        for place, name in enumerate(names):
            assert not any(later.startswith(f"{name}/") for later in names[place:])
        folders.remove(str(top))
    assert os.listdir(top.parent) == []


@pytest.mark.parametrize("shape", ["deep", "wide with files", "wide with folders"])
def test_memory_does_not_grow_with_the_folder(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(listing, "MAX_FILES", 50)
    monkeypatch.setattr(listing.SkippedFiles.__init__, "__defaults__", (50,))
    top = tmp_path / "top"
    top.mkdir()
    here = os.open(top, os.O_RDONLY)
    for n in range(6000):
        name = f"{n:0250}"
        (os.mknod if shape == "wide with files" else os.mkdir)(name, dir_fd=here)
        if shape == "deep":
            os.mknod("file", dir_fd=here)
            here, _ = os.open(name, os.O_RDONLY, dir_fd=here), os.close(here)
    os.close(here)
    tracemalloc.start()
    try:
        listed(top)
        assert folders.measure(str(top)) == folders.remove(str(top)) >= 6000 * folders.ENTRY_BYTES
        assert tracemalloc.get_traced_memory()[1] < 6000 * 250 * 0.7, "less than the names alone"
    finally:
        tracemalloc.stop()
        folders.remove(str(top))


def test_only_what_changed_is_listed_again_and_ties_go_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 4)
    build(work := tmp_path / "work", {"out": {"report": None}, **dict.fromkeys("hgfedcba")})
    look = listed(work)
    assert [name for _, name in look.smallest_changed()] == list("abcd")
    (work / "out").rename(work / "final")
    (work / "a").chmod(0o600)
    (work / "b").write_text("new")
    assert listed(work, look.known).smallest_changed() == [(0, "a"), (0, "final/report"), (3, "b")]


@pytest.mark.parametrize(("failing", "entry"), [(0, "..."), (1, "inner/")])
def test_what_cannot_be_opened_for_want_of_descriptors_is_named(
    tmp_path, monkeypatch, failing, entry
):
    build(work := tmp_path / "work", {"inner": {"file": None}})
    enter, calls = walk._enter, []

    def run_short(name, folder):
        calls.append(name)
        if len(calls) > failing:
            raise OSError(errno.EMFILE, "Too many open files")
        return enter(name, folder)

    monkeypatch.setattr(walk, "_enter", run_short)
    assert "Too many open files" in listed(work).skipped.as_dict()[entry]


async def test_a_listing_that_takes_too_long_says_so_and_spares_the_neighbours(monkeypatch):
    """Here each entry takes 50 ms, so the listing outlasts the host's patience with silence."""
    slow = bundle.runner().replace(b"_LISTING_SECONDS = 15", b"_LISTING_SECONDS = 4")
    slow = slow.replace(
        b"if time.monotonic() > deadline:\\n                    listing",
        b"if time.sleep(0.05) or time.monotonic() > deadline:\\n                    listing",
    )
    monkeypatch.setattr(bundle, "runner", lambda: slow)
    monkeypatch.setattr(attempt, "CLEANUP_SECONDS", 2.5)
    async with Runtime() as runtime, runtime.session() as neighbour:
        await neighbour.run("kept = 5")
        result = await runtime.run("for n in range(500): open(str(n), 'w').close()")
        assert 0 < len(result.raise_for_error().files) < 500
        assert "too large to list" in result.skipped_files["..."]
        assert (await neighbour.run("kept")).value == 5


async def test_different_skipped_files_never_share_an_entry(local, tmp_path):
    code = """
import os
for name in (b'r\\xe5', b'r\\xf6'): open(name, 'w').close()
os.symlink('nowhere', '...')
for _ in range(12): os.mkdir('d' * 250); os.chdir('d' * 250)
for name in 'ab':
    os.mkdir(name); open(f'{name}/same', 'w').close()
"""
    for name in (b"r\xe5", b"r\xf6"):
        os.mknod(os.path.join(os.fsencode(tmp_path), name))
    result = await local.run(code, files={".": tmp_path})
    assert len(result.skipped_files) == 2 + 2 + 1 + 2
    assert sum(name.startswith("r\ufffd") for name in result.skipped_files) == 4


async def test_a_deep_input_folder_is_copied_as_far_as_its_names_fit(local, tmp_path):
    here = os.open(tmp_path, os.O_RDONLY)
    for _ in range(600):
        os.mkdir("a", dir_fd=here)
        here, _ = os.open("a", os.O_RDONLY, dir_fd=here), os.close(here)
    os.close(here)
    try:
        result = await local.run("import os\nos.path.isdir('a/' * 512)", files={".": tmp_path})
    finally:
        folders.remove(str(tmp_path / "a"))
    assert (result.value, len(result.skipped_files)) == (True, 1)
