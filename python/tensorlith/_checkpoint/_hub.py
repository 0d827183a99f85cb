"""Matches the names in a model's state with those in a file from a model hub."""

from __future__ import annotations

from collections.abc import Collection

_OLD_ENDINGS = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


def _spelled(name: str, stored: Collection[str]) -> str | None:
    """The name as the file has it. The first BERT models have TensorFlow's names."""
    if name in stored:
        return name
    for ending, old in _OLD_ENDINGS.items():
        if name.endswith(ending) and name.removesuffix(ending) + old in stored:
            return name.removesuffix(ending) + old
    return None


def stored_names(wanted: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """From each wanted name that is found to the stored one.

    A model with a head has its base model under a prefix, such as "transformer.", and files hold
    either of the two. So if no name is found, one prefix may be added or dropped, provided that it
    finds most of the names and that no other finds any.
    """

    def found(added: str, dropped: str) -> dict[str, str]:
        below = (name for name in wanted if name.startswith(dropped))
        pairs = ((name, _spelled(added + name[len(dropped) :], stored)) for name in below)
        return {name: other for name, other in pairs if other is not None}

    def prefixes(names: Collection[str]) -> set[str]:
        heads = {name[: name.find(".") + 1] for name in names} - {""}
        return heads if len(heads) <= 64 else set()

    if as_they_are := found("", ""):
        return as_they_are
    attempts = [found(prefix, "") for prefix in prefixes(stored)]
    attempts += [found("", prefix) for prefix in prefixes(wanted)]
    fitting = [names for names in attempts if names]
    return fitting[0] if len(fitting) == 1 and 2 * len(fitting[0]) > len(wanted) else {}
