"""All that leans on Hydra's internals or on the wording of its errors. Check it when upgrading Hydra."""

import errno
import itertools
import os
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pragdiv.config import schema  # noqa: F401 - it registers the defaults that conf/ lists
from pragdiv.errors import UserError, nearest
from pragdiv.scripts import command

Node = dict[str, Any]

# Inside the package once it is installed, and beside it in a checkout.
CONF = next(place / "conf" for place in Path(__file__).parents[1:3] if (place / "conf").is_dir())
CHOSEN_LATER = ("dataset", "listener", "experiment")  # groups that have no node until they are named
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
PLUGIN = "hydra_plugins.pragdiv"


class Catalogue:
    """The config files, composed without Hydra's global state, which may be another program's."""

    def __init__(self, sources: Sequence[str] = (f"file://{CONF}",)) -> None:
        self.sources = tuple(sources)
        self._files: MutableMapping[tuple[str | None, str], Any] = {}
        self._names: dict[str, list[str]] = {}

    @classmethod
    def of(cls, hydra_node: Any) -> "Catalogue":
        """Return the files that a job was composed from, with any --config-dir. All jobs share them."""
        sources = hydra_node.runtime.config_sources
        found = (source for source in sources if source.provider not in ("hydra", "schema"))
        return _shared_catalogue(tuple(f"{source.schema}://{source.path}" for source in found))

    @classmethod
    def with_folder(cls, folder: Path | str | None) -> "Catalogue":
        """Return pragdiv's config files together with a folder of the user's."""
        folders = [CONF, *([Path(folder).expanduser().absolute()] if folder else [])]
        if not folders[-1].is_dir():
            raise UserError(f"The config folder {folder} is not a folder. Check the path.")
        return cls([f"file://{each}" for each in folders])

    def extended(self, folder: Path, files: dict[Any, Node]) -> "Catalogue":
        """Write new files, given by group and name, into a folder. Return a catalogue that has them too."""
        for (group, name), content in files.items():
            (folder / group).mkdir(exist_ok=True)
            (folder / group / f"{name}.yaml").write_text(f"# @package _global_\n{OmegaConf.to_yaml(content)}")
        other = Catalogue([*self.sources, f"file://{folder}"])
        other._files = ChainMap(self._files, files)  # so the older files are composed only once
        return other

    def compose(self, name: str | None, overrides: Sequence[str] = ()) -> DictConfig:
        setup_globals()
        return self._loader().load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)

    def file(self, group: str | None, name: str) -> Node:
        """Return all that a config file sets, with its interpolations."""
        if (group, name) not in self._files:
            config = self.compose(None, [f"+{group}={name}"]) if group else self.compose(name)
            self._files[group, name] = OmegaConf.to_container(without_hydra(config))
        return self._files[group, name]

    def option(self, group: str, name: str) -> Node:
        return self.file(group, name)[group]

    def names(self, group: str) -> list[str]:
        if group not in self._names:
            self._names[group] = self._loader().get_group_options(group)
        return self._names[group]

    def listed(self, group: str, hydra_node: Any) -> list[str]:
        """Return the files that a job chose with `GROUP=[a,b]`, which Hydra's record leaves out."""
        overrides = list(hydra_node.overrides.task)
        defaults = self._loader().compute_defaults_list(hydra_node.job.config_name, overrides, RunMode.RUN)
        paths = (str(default.config_path).partition("/") for default in defaults.defaults)
        return list(dict.fromkeys(name for folder, _, name in paths if folder == group))

    def _loader(self) -> ConfigLoaderImpl:
        path = create_config_search_path(self.sources[0])
        for source in self.sources[1:]:
            path.prepend("command-line", source, SearchPathQuery(provider="schema"))
        return ConfigLoaderImpl(path)


_shared_catalogue = cache(Catalogue)


def run_command(name: str, job: Callable[[DictConfig], Any]) -> None:
    sys.argv[1:] = map(as_override, sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, instead of printing them itself
    hydra.main(str(CONF), name, version_base="1.3")(job)()


def register_sweeper(sweeper: type) -> None:
    """Hydra takes sweepers only from modules whose names begin like its plugins'."""
    renamed = type(sweeper.__name__, (sweeper,), {"__module__": PLUGIN})
    setattr(sys.modules.setdefault(PLUGIN, ModuleType(PLUGIN)), sweeper.__name__, renamed)
    Plugins.instance().register(renamed)


def job_failure(result: JobReturn) -> Exception | None:
    return result._return_value if isinstance(result._return_value, Exception) else None


def without_hydra(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def written(value: Any) -> str:
    """Return a value as a command line would spell it."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{written(member)}" for key, member in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):  # a list of another program's config too
        return f"[{','.join(map(written, value))}]"
    return quoted(value) if isinstance(value, str | Path) else "null" if value is None else str(value)


def as_override(argument: str) -> str:
    """Quote what Hydra's grammar would misread, such as a file name with brackets, accents or a comma."""
    key, assigned, value = argument.partition("=")
    if not assigned or key.startswith("-"):
        return argument
    if key.startswith("trainer."):  # any of Lightning's arguments, so they need not be in the config
        key = f"++{key}"
    if "," in value and os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111
        return f"{key}={quoted(value)}"
    try:
        OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            value = f"[{','.join(quoted(part.strip()) for part in value[1:-1].split(','))}]"
        else:
            value = quoted(value)
    return f"{key}={value}"


def quoted(value: object) -> str:
    return QuotedString(str(value), Quote.single).with_quotes()


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_axes(arguments: Sequence[str], most: int) -> dict[str, list[str]]:
    """Return each key's alternatives, as whole overrides."""
    axes = {}
    for override in OverridesParser.create().parse_overrides(list(arguments)):
        key = override.get_key_element()
        if not override.is_sweep_override():
            alternatives = [str(override.input_line)]
        elif override.is_discrete_sweep():
            values = itertools.islice(override.sweep_string_iterator(), most)
            alternatives = [f"{key}={value}" for value in values]
        else:
            raise UserError(f"{override.input_line} has no fixed values. List them, as in alpha=0.5,1,5.")
        axes[key_of(key)] = list(dict.fromkeys(alternatives))
    return axes


def explanation(error: BaseException) -> str | None:
    """Return an error in words for the user, or None if it is not the user's to mend."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        place = error.filename or "the disk"
        return f"Cannot use {place}: {error.strerror}. Free some space, or choose a writable folder."
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"{group}={name} is unknown. Choose from: {', '.join(error.options)}."
    if not isinstance(error, HydraException | OmegaConfBaseException):
        return None
    if unknown := re.search(r"Could not override '([^']+)'", str(error)):
        return _unknown_key(unknown[1], getattr(error.__cause__, "parent_node", None))
    if "Ambiguous value for argument" in str(error):
        cause = str(error).splitlines()[0]
        return f"{cause}. To try several values, add -m or use {command('sweep')}. For a list, write '[a,b]'."
    return str(error).partition("\nConfig search path")[0].strip()


def _unknown_key(key: str, parent: Any) -> str:
    """`parent` is the deepest node on the key's path that exists."""
    place = parent._get_full_key(None) if isinstance(parent, DictConfig) else ""
    if not place and "." in key and (group := key.partition(".")[0]) in CHOSEN_LATER:
        return f"{key} is not a key here. Check its spelling, and name the {group} too, with {group}=."
    known = [f"{place}.{name}".lstrip(".") for name in parent or ()] + ([] if place else [*CHOSEN_LATER])
    return f"{key} is not a key of this command. {nearest(key, known)} --help lists the keys."
