"""Writes docs/api.md from the docstrings of all that `pragdiv.api` exports. Run it after changing one."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule, LightningModule

from pragdiv import api

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

Import every name here from `pragdiv.api`. [Python](python.md) shows how they fit together.
`python docs/make_api.py` writes this page from the docstrings."""


def page() -> str:
    index = " · ".join(f"[{name}](#{name.lower()})" for name in api.__all__)
    parts = [part for name in api.__all__ for part in entry(name, getattr(api, name))]
    return "\n\n".join(filter(None, [HEAD, index, *parts])) + "\n"


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"## {name}"
    if not inspect.isclass(thing):
        yield from (f"`{name}{parameters(thing)}`", prose(thing))
        return
    [source] = ast.parse(text := inspect.getsource(thing)).body
    if any(getattr(node, "name", "") == "__init__" for node in source.body):
        yield f"`{name}{parameters(thing.__init__)}`"
    yield prose(thing) if ast.get_docstring(source) else ""
    if issubclass(thing, LightningModule | LightningDataModule):  # their methods are Lightning's hooks
        sizes = ", ".join(f"`{key}={value!r}`" for key, value in getattr(thing, "defaults", {}).items())
        yield sizes and f"Its hyper-parameters include {sizes}."
        return
    lines = text.splitlines()
    fields = [lines[n.lineno - 1 : n.end_lineno] for n in source.body if isinstance(n, ast.AnnAssign)]
    yield code("\n".join(line for field in fields for line in field)) if fields else ""
    for key, member in vars(thing).items():
        is_value = isinstance(member, property | cached_property)
        is_public = not key.startswith("_") or key == "__call__"
        if is_public and (is_value or inspect.isfunction(member)) and member.__doc__:
            yield f"### {name}.{key}"
            yield from ("" if is_value else f"`{key}{parameters(member)}`", prose(member))


def parameters(function: Any) -> str:
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in listed]))
    return re.sub(r"<class '([\w.]+)'>", r"\1", text)


def prose(thing: Any) -> str:
    """Return a docstring as Markdown, with its arguments as a list and its examples as code."""
    first, *rest = re.split(
        r"^(Args|Returns|Examples?):\n", inspect.cleandoc(thing.__doc__ or ""), flags=re.M
    )
    parts = [first.strip()]
    for title, body in zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True):
        listed = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body.strip(), flags=re.M).replace("\n    ", "\n  ")
        parts.append(code(body) if title.startswith("Example") else listed)
    return "\n\n".join(parts)


def code(text: str) -> str:
    return f"```python\n{textwrap.dedent(text).strip()}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
