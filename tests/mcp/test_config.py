import json
import sys

import pytest

from remote_runtime import ConfigurationError
from remote_runtime.codemode import Group
from remote_runtime.codemode.policy import permits
from remote_runtime.integrations.mcp import read_config

LOOSE = """// mine\r
{"theme": "dark", "mcpServers": {
  /* it's \\ off */ "off": {"command": "${UNSET}", "disabled": true},
  "a": {"command": "x", "autoApprove": [], "env": {"URL": "http://é//y", "N": 1.10, "B": true},},
}, "servers": {"b": {"type": "streamable-http", "url": "http://host.test", "headers": null}},}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)

    def read(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "mcp.json").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "mcp.json")

    return read


def entry(**fields):
    return {"mcpServers": {"a": fields}}


def ours(**fields):
    return {**entry(command="x"), "remoteRuntime": fields}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_have_them(read, encoding):
    config = read(LOOSE, encoding)
    assert [*config.servers] == ["a", "b"]
    assert config.servers["a"].secrets == {"http://é//y", "1.10", "true"}


def test_an_escaped_pair_is_one_character(read):
    assert read(entry(command="x", env={"V": "🔧"})).servers["a"].secrets == {"🔧"}


def test_variables(read, monkeypatch):
    monkeypatch.setenv("WORD", "${sesame}")
    monkeypatch.setenv("EMPTY", "")
    value = "${WORD} ${env:WORD} ${UNSET:-a} ${EMPTY:-b} ${EMPTY}$WORD $${WORD}"
    config = read(entry(command="x", env={"V": value}))
    assert config.servers["a"].secrets == {"${sesame} ${sesame} a b $WORD ${WORD}"}
    assert config.secrets == {"${sesame}"}
    assert "sesame" not in repr(config)


@pytest.mark.parametrize(
    "words",
    [
        ["/bin/remote-runtime", "mcp", "--config", "${UNSET}"],
        ["uvx", "remote-runtime[mcp]@1.0", "mcp"],
        [sys.executable, "-m", "remote_runtime", "mcp"],
        ["sh", "-c", "exec remote-runtime mcp"],
    ],
)
def test_this_command_is_skipped(read, words):
    config = read(entry(command=words[0], args=words[1:]))
    assert config.servers == {}
    assert "mcpServers.a is this command" in config.notes[0]


def test_a_setting_that_would_be_missed_is_noted(read):
    (note,) = read(entry(command="x", disabledTools=["rm"])).notes
    assert note == "mcpServers.a.disabledTools is ignored; use remoteRuntime.deny"


@pytest.mark.parametrize(
    ("pattern", "tool"), [("*rm", "rm"), ("*rm.*", "form.send"), ("*arm.sell", "alarm.sell")]
)
async def test_a_deny_whose_wildcard_could_reach_a_server_in_use_is_never_dropped(
    read, pattern, tool, faked
):
    content = ours(deny=[pattern])
    content["mcpServers"]["farm"] = {"command": "y", "disabled": True}
    config = read(content)
    assert not permits(config.policy, f"a.{tool}")
    await config.code_mode(runtime=faked).aclose()


def test_timeouts(read):
    content = ours(connectSeconds=5, callSeconds=0.5)
    content["mcpServers"]["a"]["timeout"] = 60000
    config = read(content)
    assert (config.servers["a"]._connect_seconds, config.servers["a"]._call_seconds) == (5, 0.5)
    (note,) = config.notes
    assert note.startswith("mcpServers.a.timeout is ignored; use remoteRuntime.callSeconds")


@pytest.mark.parametrize(
    "skipped", [{"command": "y", "disabled": True}, {"command": "remote-runtime", "args": ["mcp"]}]
)
async def test_patterns_for_a_skipped_server_are_dropped(read, skipped, faked):
    content = ours(allow=["my.b"], deny=["my.b.rm", "my_b.rm", "my*", "*.rm", "a.mv"])
    content["mcpServers"]["my.b"] = skipped
    config = read(content)
    assert (config.policy.allow, config.policy.deny) == ([], ["*.rm", "a.mv"])
    assert not permits(config.policy, "a.ls")
    await config.code_mode(runtime=faked).aclose()


def test_our_own_settings(read, tmp_path):
    content = ours(allow=["a"], deny=["a.rm"], groups={"g": {"servers": ["a", "b"]}}, audit="log")
    content["mcpServers"]["b"] = {"command": "y", "disabled": True}
    config = read(content)
    assert [permits(config.policy, name) for name in ("a.ls", "a.rm", "c.ls")] == [1, 0, 0]
    assert config.policy.groups == {"g": Group(["a"], mode="strict")}
    assert config.audit == tmp_path / "log"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "the file is empty"),
        ("[]", "expected an object"),
        ('{\n"a": 1\n"b": 2}', "line 3, column 1: not JSON"),
        ('{"a": "C:\\data"}', "line 1, column 10: a backslash"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "mcpServers.a: this key appears twice"),
        ({**entry(command="x"), "servers": {"a": {}}}, "servers.a: mcpServers.a has the same"),
        ({"mcpserver": {}}, "mcpserver: did you mean mcpServers"),
        ({**entry(command="x"), "remote_runtime": {}}, "did you mean remoteRuntime"),
        ({"a": {"command": "x"}}, "a: servers belong under"),
        (entry(), "mcpServers.a: it needs a command or a url"),
        (entry(command="x", url="http://sesame"), "mcpServers.a: it has both command and url"),
        (entry(url="http://sesame", type="sse"), "a.type: this transport is not supported"),
        (entry(command="x", type="http"), "a.type: http does not go with a command"),
        (entry(url="http://host.test", headers={"K": "sesame\nx"}), "a: the header K must be"),
        (entry(url="ws://sesame"), "mcpServers.a: the url must be"),
        (entry(command="sh -c sesame"), "a.command: give the program alone"),
        (entry(command="x", args="sesame"), "a.args: expected a list"),
        (entry(command="x", args=["${UNSET}"]), "a.args[0]: the variable UNSET is not set"),
        (entry(command="x", env={"K": "${input:sesame}"}), "a.env.K: only ${NAME}"),
        (entry(command="x", env={"K": "${sesame"}), "a.env.K: only ${NAME}"),
        (entry(command="x", disabled="false"), "a.disabled: expected true or false"),
        (entry(command="x", disabled=True, enabled=True), "disagree"),
        (ours(denied=[]), "remoteRuntime.denied: unknown key"),
        (ours(deny="a"), "remoteRuntime.deny: expected a list"),
        (ours(deny=["a", "sesame.rm"]), "remoteRuntime.deny[1]: it matches no server"),
        (ours(allow=["sesame"]), "remoteRuntime.allow[0]: it matches no server"),
        (ours(callSeconds=0), "remoteRuntime.callSeconds: expected a positive number"),
        (ours(callSeconds=True), "remoteRuntime.callSeconds: expected a positive number"),
        (ours(callSeconds=float("inf")), "remoteRuntime.callSeconds: expected a positive number"),
        (ours(connectSeconds="sesame"), "connectSeconds: expected a positive number"),
        (ours(audit=True), "remoteRuntime.audit: expected text"),
        (ours(groups={"g": {"servers": ["b"]}}), "g.servers[0]: there is no such server"),
        (ours(groups={"g": {"servers": ["a"], "mode": "lax"}}), 'g.mode: expected "strict"'),
    ],
)
def test_refusals_name_the_place_and_no_value(read, content, complaint):
    with pytest.raises(ConfigurationError, match=r"mcp\.json: ") as raised:
        read(content)
    assert complaint in str(raised.value)
    assert "sesame" not in str(raised.value)
