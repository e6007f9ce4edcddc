"""Python and Node agree on each value's bytes."""

import json
import subprocess
from pathlib import Path

import pytest

from remote_runtime.protocol.values import decode_value, encode_value
from tests.support.node import needs_node

ROOT = Path(__file__).parents[2]
VECTORS = json.loads((ROOT / "fixtures/values.json").read_text("utf-8"))
NODE = """
globalThis.programGlobals = globalThis;
const { decodeValue, encodeValue } = require("./runner_source/node/values.js");
for (const { javascript, encoded } of require("./fixtures/values.json")) {
  const value = eval(javascript);
  require("node:assert").deepStrictEqual(decodeValue(new Uint8Array(Buffer.from(encoded))), value);
  console.log(JSON.stringify(Buffer.concat(encodeValue(value, { strict: true })).toString()));
}
"""


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_python(vector):
    value, encoded = eval(vector["python"]), vector["encoded"].encode()
    assert encode_value(value, strict=True) == encoded
    assert repr(decode_value(encoded)) == repr(value)


@needs_node
def test_node():
    lines = subprocess.check_output(["node", "-e", NODE], cwd=ROOT).splitlines()
    assert [json.loads(line) for line in lines] == [vector["encoded"] for vector in VECTORS]
