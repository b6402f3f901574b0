"""A hash of any object, which stays the same when a notebook defines or builds that object again."""

import hashlib
import inspect
import uuid
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch

OF_THE_CODE = ("co_code", "co_consts", "co_names", "co_varnames", "co_argcount", "co_exceptiontable")


def state_digest(value: object) -> str:
    """Hash an object's state, with the code and variables of a notebook that it uses.

    What cannot be pickled gets a random hash, and so counts as different from everything else.
    """
    digest = hashlib.sha256()
    try:
        _ContentPickler(SimpleNamespace(write=digest.update)).dump(value)
    except Exception:
        return uuid.uuid4().hex
    return digest.hexdigest()


class _ContentPickler(cloudpickle.Pickler):
    """Leaves out where things are: a tensor's address, code's file and line, and a class's random id."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return tuple, ((str(value.dtype), tuple(value.shape), hashlib.sha256(content.data).digest()),)
        if inspect.iscode(value):
            return tuple, ([getattr(value, name) for name in OF_THE_CODE],)
        reduced = super().reducer_override(value)
        if inspect.isclass(value) and isinstance(reduced, tuple) and len(reduced) > 2:
            members = {name: member for name, member in reduced[2][0].items() if name != "__firstlineno__"}
            return tuple, ((value.__name__, value.__bases__),), members
        return reduced
