"""Warnings of variables that look like settings, but set nothing.

A misspelled limit limits nothing, and a misspelled `CONTAINER_RUNTIME` drops a wall. But other
people's providers and tool plug-ins share the prefix, so a name is warned of only if it begins like
those of a built-in provider, or is very close to a real one. Names here are without the prefix.
"""

import logging
import re
from collections.abc import Iterable

from remote_runtime.limits import Limits
from remote_runtime.providers.registry import BUILT_IN_NAMES, plugin_names, settings_models
from remote_runtime.settings import Settings
from remote_runtime.variables import PREFIX, read_variables, variable_for

# Those of tool plug-ins, of this project's tests, and the marks that we put on our own processes.
_NOT_SETTINGS = re.compile(r"TOOLS|(TOOLS|TEST)_.*|CREATING|NPM_SCRIPTS|SANDBOX")
_NICKNAMES = {"K8S": "KUBERNETES", "KUBE": "KUBERNETES"}
_UNIT = re.compile(r"_(BYTES|SECONDS)$")
_RUNTIME_NAMES = [field.upper() for field in (*Settings.model_fields, *Limits.model_fields)]


def warn_of_misspellings(provider: str) -> None:
    """`provider` is the name of the one in use. No value is logged, since it may be a secret."""
    given = {name.removeprefix(PREFIX) for name in read_variables()}
    given -= {*_RUNTIME_NAMES, *_names_by_field([provider]).values()}
    if not (unknown := [name for name in sorted(given) if not _NOT_SETTINGS.fullmatch(name)]):
        return  # This is the usual case, and it has imported no other provider.
    providers = sorted(BUILT_IN_NAMES, key=lambda name: name != provider)
    real = {name for each in providers for name in _names_by_field([each]).values()}
    families = _providers_by_group(providers)
    others = {provider, *plugin_names()} - {*BUILT_IN_NAMES}
    their_prefixes = tuple(re.sub(r"\W", "_", name.upper()) + "_" for name in others)
    logger = logging.getLogger("remote_runtime")
    for name in unknown:
        if name in real or name.startswith(their_prefixes):
            continue
        if meant := _nearest_in_group(name, families) or _nearest_ungrouped(name, providers, real):
            logger.warning("%s is not a setting. Did you mean %s?", PREFIX + name, PREFIX + meant)
        elif family := families.get(name.partition("_")[0]):
            logger.warning(
                "%s is not a setting. `remote-runtime doctor --settings --provider %s` lists them.",
                PREFIX + name,
                family[0],
            )


def _closest(name: str, among: Iterable[str], *, cutoff: float) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(name, among, 1, cutoff)


def _names_by_field(providers: Iterable[str]) -> dict[str, str]:
    """Where several of the providers have a field, it is the first one's."""
    names: dict[str, str] = {}
    for provider in providers:
        for group, model in settings_models(provider):
            for field in model.model_fields:
                names.setdefault(field.upper(), variable_for(field, group).removeprefix(PREFIX))
    return names


def _providers_by_group(providers: Iterable[str]) -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for provider in providers:
        for group in {provider, *(group for group, _ in settings_models(provider))} - {""}:
            families.setdefault(group.upper(), []).append(provider)
    return families


def _nearest_in_group(name: str, families: dict[str, list[str]]) -> str | None:
    """The two halves are judged apart, or `FLY_API_KEY` would be taken for `E2B_API_KEY`."""
    head, _, field = name.partition("_")
    head = _NICKNAMES.get(head, head)
    groups = _closest(head, families, cutoff=0.8)
    # A short name with two letters swapped is not close enough by that measure.
    groups += [group for group in families if sorted(group) == sorted(head)]
    if not groups:
        return None
    names = {each: each for each in _RUNTIME_NAMES} | _names_by_field(families[groups[0]])
    nearest = _closest(field, names, cutoff=0.6 if head in families else 0.8)
    return names[nearest[0]] if nearest else None


def _nearest_ungrouped(name: str, providers: list[str], real: set[str]) -> str | None:
    """Find the name that lacks only its unit, its group or an underscore, or else a close one."""
    fields = _names_by_field(providers)
    for field, meant in (*((each, each) for each in (*_RUNTIME_NAMES, *real)), *fields.items()):
        if name.replace("_", "") in (field.replace("_", ""), _UNIT.sub("", field).replace("_", "")):
            return meant
    ungrouped = [*_RUNTIME_NAMES, "TOOLS", *(real & fields.keys())]
    # `MINE_MEMORY_BYTES` is close to `MEMORY_BYTES`, but is more likely another provider's.
    if name.endswith(tuple(f"_{each}" for each in ungrouped)):
        return None
    return next(iter(_closest(name, ungrouped, cutoff=0.85)), None)
