"""Paths and other values that no shell has read."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remote_runtime import ConfigurationError, Runtime, list_settings
from remote_runtime.configuration import configure
from remote_runtime.paths import expand_path
from remote_runtime.providers.e2b.settings import E2BSettings
from remote_runtime.providers.local import UnconfinedProvider
from remote_runtime.settings import Settings
from remote_runtime.variables import unquoted

PATH_SETTINGS = {
    "state_dir": "local",
    "session_store": "local",
    "local_folder": "local",
    "local_cgroup": "local",
    "docker_command": "docker",
    "podman_command": "podman",
    "kubernetes_command": "kubernetes",
}
SPELLINGS = ["~/a b", '"~/a b"', "'$HOME/a b'", '"${HOME}/a b"\r', "$(HOME)/a b", "%HOME%/a b"]


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NOT_SET", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def value_of(name, provider=None):
    return next(each.value for each in list_settings(provider) if each.name == name)


@pytest.mark.parametrize("text", SPELLINGS)
def test_every_path_variable_is_expanded(monkeypatch, home, text):
    for name, provider in PATH_SETTINGS.items():
        monkeypatch.setenv(f"REMOTE_RUNTIME_{name.upper()}", text)
        assert value_of(name, provider) == str(home / "a b"), name


@pytest.mark.parametrize("path", [*SPELLINGS, Path("~/a b")])
def test_an_argument_is_expanded(home, path):
    made = configure(Settings, {"state_dir": path, "session_store": path, "read_only": [path]})
    assert {made.state_dir, made.session_store, *made.read_only} == {str(home / "a b")}


def test_two_leading_slashes_are_one(home):
    path = f"/{home}"
    made = configure(Settings, {"state_dir": path, "session_store": path, "read_only": [path]})
    assert {made.state_dir, made.session_store, *made.read_only} == {str(home)}
    assert configure(Settings, {"session_store": f"file://{path}"}).session_store == str(home)


@pytest.mark.parametrize("text", ['"~/a:$HOME/b"', "\"~/a\":'~/b'\r", "~/a: ${HOME}/b"])
def test_each_path_of_a_list_is_expanded(monkeypatch, home, text):
    monkeypatch.setenv("REMOTE_RUNTIME_READ_ONLY", text)
    assert value_of("read_only") == [str(home / "a"), str(home / "b")]


async def test_nothing_is_made_under_a_quote_or_a_tilde(monkeypatch, home):
    (home / "boxes").mkdir()
    monkeypatch.setenv("REMOTE_RUNTIME_STATE_DIR", '"$HOME/state"\r')
    async with Runtime(UnconfinedProvider(folder="~/boxes")) as runtime:
        result = await runtime.run("import os\nos.getcwd()")
    assert Path(result.raise_for_error().value).is_relative_to(home / "boxes")
    assert sorted(os.listdir(home)) == ["boxes", "state"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$NOT_SET/state", "NOT_SET, which is not set"),
        ("/srv/$NOT_SET", "NOT_SET, which is not set"),
        ("${NOT_SET:-/srv}/state", "write the path in full"),
        ('"/srv/state', "stray quote"),
        ('/srv/state"', "stray quote"),
        ("~no-such-user/state", "no home folder"),
        ("/srv/state # for the ledger", "comment"),
    ],
)
def test_a_path_that_cannot_be_what_was_meant_is_refused(monkeypatch, text, words):
    monkeypatch.setenv("REMOTE_RUNTIME_SESSION_STORE", text)
    with pytest.raises(ConfigurationError, match=f"^REMOTE_RUNTIME_SESSION_STORE: .*{words}"):
        Runtime()


def test_odd_names_can_still_be_given(monkeypatch, home):
    (home / "$HOME").mkdir()
    for name in ("$HOME", "price$list", "o'brien", "100%", "#1"):
        monkeypatch.setenv("REMOTE_RUNTIME_STATE_DIR", str(home / name))
        assert value_of("state_dir") == str(home / name)
    for path in (Path('"a"'), Path("$NOT_SET"), "./~a", "./$NOT_SET"):
        assert configure(Settings, {"state_dir": path}).state_dir == str(home / path)


def test_a_quoted_url_is_not_taken_for_a_folder(monkeypatch):
    monkeypatch.setenv("STORE", "file:///srv/a%20b")
    for text in ('"file:///srv/a%20b"\r', "$STORE"):
        assert configure(Settings, {"session_store": text}).session_store == "/srv/a b"


def test_any_variable_may_be_quoted(monkeypatch):
    typed = {
        "PROVIDER": ('"docker"\r', "docker"),
        "CONTAINER_RUNTIME": ("'runsc'", "runsc"),
        "IMAGE": ("\u201cmine:1\u201d", "mine:1"),
        "MEMORY_BYTES": ('"1Gi"', 2**30),
        "NETWORK": ('"a.example,b.example"', ["a.example", "b.example"]),
        "PROCESSES": ('""', 128),
    }
    for name, (text, value) in typed.items():
        monkeypatch.setenv(f"REMOTE_RUNTIME_{name}", text)
        assert value_of(name.lower()) == value
    monkeypatch.setenv("E2B_API_KEY", '"e2b_0"\r')
    assert E2BSettings().required_api_key().get_secret_value() == "e2b_0"


def test_only_the_hosts_paths_are_expanded(monkeypatch, caplog):
    monkeypatch.setenv("REMOTE_RUNTIME_ENV", """'{"A": "$HOME", "B": "~"}'""")
    assert configure(Settings, {}).env == {"A": "$HOME", "B": "~"}
    monkeypatch.setenv("REMOTE_RUNTIME_E2B_PYTHON", "$HOME/hunter2")
    assert value_of("e2b_python", "e2b") == "$HOME/hunter2"
    [warning] = caplog.messages
    assert warning.startswith("REMOTE_RUNTIME_E2B_PYTHON seems to refer to another variable")
    assert "hunter2" not in warning


awkward = st.text("a/~$%{}()\"'\\ #", max_size=10)


@settings(max_examples=60)
@given(awkward)
def test_quoting_is_undone(text):
    assert unquoted(f"a{text}") == f"a{text}"
    assert unquoted(json.dumps(text + '"')) == text + '"'
    if "'" not in text:
        assert unquoted(f"'{text}'") == text


@settings(max_examples=60)
@given(awkward)
def test_an_absolute_argument_is_never_changed(text):
    assert expand_path(f"/{text}", is_variable=False) == f"/{text}"


@settings(max_examples=60)
@given(awkward, st.booleans())
def test_no_path_is_left_to_begin_with_a_quote_or_a_tilde(text, is_variable):
    try:
        path = expand_path(text, is_variable=is_variable)
    except ValueError:
        return
    assert not path.startswith(("~", '"', "'", "$a", "${"))
