"""A pod's tolerations, as they are written in a manifest or as `kubectl taint` spells a taint."""

import json
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

_TAINT = re.compile(r"(?P<key>[^=:\s]+)(=(?P<value>[^=:\s]*))?(:(?P<effect>\w+))?")


class Toleration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", ""] | None = None
    seconds: int | None = Field(default=None, alias="tolerationSeconds")


def parse_tolerations(value: object) -> object:
    if isinstance(value, str):
        is_json = value.lstrip().startswith(("[", "{"))
        value = json.loads(value) if is_json else [*filter(str.strip, value.split(","))]
    if isinstance(value, dict):
        return [value]
    if isinstance(value, list | tuple):
        return [_toleration_for(each) if isinstance(each, str) else each for each in value]
    return value


def _toleration_for(taint: str) -> dict[str, str | None]:
    match = _TAINT.fullmatch(taint.strip())
    if match is None:
        raise ValueError("expected taints such as pool=sandboxes:NoSchedule,spot, or a JSON list")
    return {**match.groupdict(), "operator": "Exists" if match["value"] is None else "Equal"}
