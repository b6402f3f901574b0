"""A mistake of the user's ends in a few lines and a non-zero status. Only our own faults get a traceback."""

import difflib
import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from pragdiv.errors import UserError

INTERRUPTED = 130
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


@contextmanager
def reported(config_name: str | None = None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on where it stopped.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except Exception as error:
        if (message := explanation(error, config_name)) is None or os.environ.get("PRAGDIV_TRACEBACK"):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1)


def explanation(error: BaseException, config_name: str | None = None) -> str | None:
    """None if the user can do nothing about it."""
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
        return _unknown_key(unknown[1], config_name)
    if "Ambiguous value for argument" in str(error):
        cause = str(error).splitlines()[0]
        return f"{cause}. To try several values, use sweep.py or add -m. For a list, write '[a,b]'."
    return str(error).partition("\nConfig search path")[0].strip()


def _unknown_key(key: str, config_name: str | None) -> str:
    group, nested, _ = key.partition(".")
    if nested and group in ("dataset", "listener") and config_name != "train":
        return f"{key} is not a key here. Check its spelling, and name the {group} too, with {group}=."
    alike = difflib.get_close_matches(key, _top_level_keys(config_name), n=1) if config_name else []
    hint = f"Did you mean {alike[0]}?" if alike and alike[0] != key else "Check its spelling."
    return f"{key} is not a key of this command. {hint} --help lists the keys."


def _top_level_keys(config_name: str) -> list[str]:
    text = files("conf").joinpath(f"{config_name}.yaml").read_text(encoding="utf-8")
    included = re.findall(r"^  - ([a-z]\w+)$", text, re.MULTILINE)
    own = re.findall(r"^(?:  - )?(\w+):", text, re.MULTILINE)
    return own + [key for name in included for key in _top_level_keys(name)]
