"""The limits that a pod really has, since admission may change those that were asked for."""

import re
from decimal import Decimal
from typing import Any, NamedTuple, Self

_QUANTITY = re.compile(r"(\+?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)([a-zA-Z]*)")
_FACTORS = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", ""), -3)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


class PodLimits(NamedTuple):
    """Each field is named after the setting that asks for it."""

    memory_bytes: int
    cpus: float
    lifetime_seconds: int

    @classmethod
    def of(cls, pod: Any) -> Self:
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        return cls(
            memory_bytes=int(quantity(limits["memory"])),
            cpus=float(quantity(limits["cpu"])),
            lifetime_seconds=pod["spec"]["activeDeadlineSeconds"],
        )

    def after_admission(self, admitted: Any) -> Self:
        """The admitted pod's limits. One that admission removed keeps its value from `self`."""
        spec = admitted["spec"]
        limits = spec["containers"][0].get("resources", {}).get("limits", {})
        return type(self)(
            int(quantity(limits.get("memory", str(self.memory_bytes)))),
            float(quantity(limits.get("cpu", str(self.cpus)))),
            spec["activeDeadlineSeconds"],
        )

    def shortfalls(self, asked: Self) -> list[str]:
        return [
            f"{name} from {wanted} to {given}"
            for name, wanted, given in zip(self._fields, asked, self, strict=True)
            if given < wanted
        ]


def quantity(text: str) -> Decimal:
    """Read a number as the API server writes it, such as `512Mi`, `1G`, `250m` or `1e9`."""
    match = _QUANTITY.fullmatch(text)
    if match is None or match[2] not in _FACTORS:
        raise ValueError(f"{text!r} is not a quantity")
    return Decimal(match[1]) * _FACTORS[match[2]]
