"""One job's settings as plain values, and which of them the user typed."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from pragdiv.commands.building import Node, once
from pragdiv.errors import UserError

NOT_PARAMETERS = ("seed",)


@dataclass
class Request:
    settings: Node  # resolved
    written: Node  # with its interpolations
    choices: dict[str, Any] = field(default_factory=dict)  # the file chosen for each group
    given: frozenset[str] = frozenset()

    @classmethod
    def of(cls, config: DictConfig) -> "Request":
        """Takes a job's config, or a whole one with its `hydra` node."""
        hydra = config.hydra if "hydra" in config else HydraConfig.get()
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        written: Any = OmegaConf.to_container(own)
        request = cls(
            settings, written, dict(hydra.runtime.choices), frozenset(map(key_of, hydra.overrides.task))
        )
        for override in hydra.overrides.task:
            key = key_of(override)
            if (
                override.startswith("+")
                and "." not in key
                and key not in request.choices | interpolated(written)
            ):
                raise UserError(
                    f"{override} adds a key that nothing uses. Check its spelling, without the +."
                )
        return request

    def __getitem__(self, key: str) -> Any:
        return self.settings.get(key)

    def path(self, key: str) -> Path:
        return Path(str(self.settings[key])).expanduser().absolute()

    def option(self, group: str, name: str) -> Node:
        """A group's file, resolved as if it had been chosen."""
        plain = {key: value for key, value in self.settings.items() if not isinstance(value, dict | list)}
        merged = OmegaConf.create(plain | {group: written_option(group, name)})
        return OmegaConf.to_container(merged[group], resolve=True)  # type: ignore[return-value]

    def parameters(self) -> Node:
        """The decoder's own: the top-level keys that it interpolates, and what was set inside it."""
        names = [key for key in own_keys(self.written["decoder"]) if key != "guide_checkpoint"]
        inner = sorted(key for key in self.given if key.startswith("decoder."))
        values = OmegaConf.create({"decoder": self.settings["decoder"]}) if inner else None
        return {key: self[key] for key in names} | {key: OmegaConf.select(values, key) for key in inner}  # type: ignore[arg-type]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def written_option(group: str, name: str) -> Node:
    def load() -> Any:
        return OmegaConf.to_container(compose(overrides=[f"+{group}={name}"]))[group]  # type: ignore[index, call-overload]

    return once("option", [group, name], load, keep=100)


def interpolated(node: Any) -> dict[str, None]:
    return dict.fromkeys(re.findall(r"\$\{(\w+)\}", str(node)))


def own_keys(decoder: Node) -> list[str]:
    keys = [key for key in interpolated(decoder) if key not in NOT_PARAMETERS]
    return keys + ["guide_checkpoint"] * ("guide" in keys)


def parameter_keys() -> frozenset[str]:
    """The top-level keys that mean something only to a decoder."""
    return once(
        "parameter keys", None, lambda: frozenset([*map(str, compose("parameters")), "allow_unknown"])
    )


def refuse_unused(given: frozenset[str], decoders: dict[str, Node]) -> None:
    used = {key for decoder in decoders.values() for key in own_keys(decoder)}
    if unused := sorted(given & parameter_keys() - used):
        takes = f"It takes: {', '.join(sorted(used))}." if used else "It takes no parameters."
        subject = f"decoder={','.join(decoders)}" if decoders else "predictions="
        raise UserError(
            f"{subject} does not use {unused[0]}. {takes} "
            f"Remove {unused[0]}, or choose a decoder that uses it."
        )
