"""Saves and loads checkpoints so that loading runs no code that a file chooses."""

from __future__ import annotations

import argparse
import collections
import copyreg
import datetime
import decimal
import enum
import fractions
import functools
import io
import pathlib
import pickle
import random
import re
import sys
import types
import uuid
from collections.abc import Iterable, Mapping
from typing import IO, Any

import torch

from muster.torch._internals import SHARD_INDEX_NAMES
from muster.torch._packing import Instance, pack, unpack

TRUST_ADVICE = "give State trust_checkpoint=True if nobody else can write the file"

_HARMLESS = (
    *(bytes, dict, float, frozenset, int, list, range, slice, str, tuple),
    *(collections.defaultdict, collections.deque, argparse.Namespace, types.SimpleNamespace),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, fractions.Fraction, pathlib.PosixPath, uuid.UUID),
    *(random.Random, torch.Generator),
    vars(copyreg)["_reconstructor"],
)


class UnsafeCheckpointError(ValueError):
    pass


@functools.cache
def _numpy_kinds(numpy: Any) -> set[Any]:
    """What its arrays, scalars and generators are rebuilt by, which changes with its version."""
    kinds = [getattr(numpy.random, name) for name in ("MT19937", "PCG64", "Philox", "SFC64")]
    generators = [numpy.random.Generator(kind(0)) for kind in kinds]
    samples = numpy.zeros(1), numpy.float32(0), numpy.random.RandomState(0), generators
    dtypes = {type(numpy.dtype(code)) for code in numpy.typecodes["All"] if code != "O"}
    named = {kind for kind in pack(samples).kinds if not isinstance(kind, Instance)}
    return {*named, *dtypes, numpy.random.Generator, numpy.random.RandomState, *kinds}


class _Pickler(pickle.Pickler):
    """PyTorch's safe loader fills only lists and dicts, so these are given their items at once."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is collections.deque:
            return collections.deque, (list(value), value.maxlen)
        if type(value) is collections.defaultdict:
            return collections.defaultdict, (value.default_factory, dict(value))
        kind: Any = type(value)
        is_plain = (
            kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
        )
        if isinstance(value, (list, dict)) and is_plain:
            return value.__reduce_ex__(1)
        return NotImplemented


_pickle_module: Any = types.SimpleNamespace(__name__="pickle", Pickler=_Pickler)


def save(contents: object, file: IO[bytes]) -> None:
    torch.save(contents, file, pickle_module=_pickle_module)


def _member(kind: object, name: str) -> enum.Enum:
    """Some versions of Python pickle an enum's member as a call of getattr."""
    if not isinstance(kind, enum.EnumMeta):
        raise pickle.UnpicklingError("GLOBAL builtins.getattr")
    member: enum.Enum = kind[name]
    return member


def _refusal(what: object, error: Exception) -> UnsafeCheckpointError:
    named = re.search(r"GLOBAL (\S+)|but got <class '(\S+)'", str(error))
    cause = f"it needs {named[1] or named[2]}" if named else "it is not a plain pickle of tensors"
    return UnsafeCheckpointError(
        f"{what} cannot be loaded safely, since {cause}; have a value of that class in the State "
        f"from the start, allow it with torch.serialization.add_safe_globals, or {TRUST_ADVICE}"
    )


class _MetadataUnpickler(pickle.Unpickler):
    """For the index of a folder of shards, which PyTorch itself reads as any pickle."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return _member
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        is_record = module == "torch.distributed.checkpoint.metadata" and isinstance(found, type)
        if (
            (is_record and found.__module__ == module)
            or isinstance(found, torch.dtype)
            or found in (torch.Size, pathlib.PosixPath)
            or (found and f"{module}.{name}" in SHARD_INDEX_NAMES)
        ):
            return found
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")


def _placeholder(tensor: torch.Tensor) -> torch.Tensor:
    """A small one may have to be valid, as a generator's state does."""
    if tensor.nbytes <= 1 << 16:
        return tensor.to("cpu", copy=True)
    return torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)


class Loader:
    def __init__(self, is_trusting: bool) -> None:
        self.is_trusting = is_trusting
        self._classes: set[Any] = set()
        self._loadable: set[Any] = set()

    def allow(self, kinds: Iterable[Any]) -> None:
        """The classes of values that a new process has too, before it has loaded anything."""
        self._classes |= {kind for kind in kinds if isinstance(kind, type)}

    def load(self, file: Any, what: object, **options: Any) -> Any:
        if self.is_trusting:
            return torch.load(file, weights_only=False, **options)
        allowed = {*_HARMLESS, *self._classes, (_member, "builtins.getattr")}
        if numpy := sys.modules.get("numpy"):
            allowed |= _numpy_kinds(numpy)
        # Leaving the block withdraws whatever it was given, though the script had allowed it.
        allowed -= set(torch.serialization.get_safe_globals())
        try:
            with torch.serialization.safe_globals(list(allowed)):
                return torch.load(file, weights_only=True, **options)
        except pickle.UnpicklingError as error:
            raise _refusal(what, error) from None

    def load_shard_index(self, path: pathlib.Path) -> Any:
        unpickler = pickle.Unpickler if self.is_trusting else _MetadataUnpickler
        try:
            return unpickler(io.BytesIO(path.read_bytes())).load()
        except pickle.UnpicklingError as error:
            raise _refusal(path, error) from None

    def has_checked(self, kinds: Iterable[Any]) -> bool:
        return self.is_trusting or self._loadable.issuperset(kinds)

    def check(self, values: Mapping[str, object]) -> None:
        """Refuses a value that could be saved and not loaded again, by trying both."""
        for name, value in values.items():
            packed = pack(value)
            if self.has_checked(packed.kinds):
                continue
            file = io.BytesIO()
            save(unpack(packed._replace(tensors=list(map(_placeholder, packed.tensors)))), file)
            file.seek(0)
            self.load(file, f"a checkpoint with {name}")
            self._loadable |= packed.kinds
