"""The codec of everything that ttfleet stores: JSON with a format number, and keys that are spelt out.

A key is never derived from a name in the code, so renaming a class or an attribute cannot change what is stored.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Generic, TypeVar

from ._errors import FleetError

_Value = TypeVar("_Value")


class UnreadableError(FleetError):
    """Something stored cannot be read. The message says where and why, and quotes none of it."""


class NewerFormatError(UnreadableError):
    """A later release wrote it."""


class _MismatchError(Exception):
    def __init__(self, cause: str, *path: str, is_newer: bool = False) -> None:
        super().__init__(cause)
        self.path, self.is_newer = list(path), is_newer


@dataclass
class _Pass:
    """What holds for one whole reading or writing."""

    skips_unknown: bool = False
    format: int = 1


class Codec:
    """How one kind of value is stored. This base is for those that JSON holds as they are."""

    def __init__(self, what: str = "", *types: type) -> None:
        self._what, self._types = what, types

    def dump(self, value: Any, whole: _Pass) -> Any:
        return value

    def load(self, data: Any, whole: _Pass) -> Any:
        if self._types and not isinstance(data, self._types):
            raise _MismatchError(f"must be {self._what}")
        return data


TEXT, FLAG, NUMBER = Codec("text", str), Codec("true or false", bool), Codec("a number", int, float)
ANYTHING, OBJECT, _LIST = Codec(), Codec("an object", dict), Codec("a list", list, tuple)


class _Container(Codec):
    def __init__(self, inner: Codec) -> None:
        self._inner = inner


class Maybe(_Container):
    """A value or None. Its key may be missing, since the API server drops a null."""

    def dump(self, value: Any, whole: _Pass) -> Any:
        return None if value is None else self._inner.dump(value, whole)

    def load(self, data: Any, whole: _Pass) -> Any:
        return None if data is None else self._inner.load(data, whole)


class Many(_Container):
    """A tuple, stored as a list."""

    def dump(self, value: Any, whole: _Pass) -> Any:
        return [self._inner.dump(item, whole) for item in value]

    def load(self, data: Any, whole: _Pass) -> Any:
        return tuple(_load(self._inner, item, whole, at) for at, item in enumerate(_LIST.load(data, whole)))


class Named(_Container):
    """A mapping from names to values of one kind."""

    def dump(self, value: Any, whole: _Pass) -> Any:
        return {name: self._inner.dump(item, whole) for name, item in value.items()}

    def load(self, data: Any, whole: _Pass) -> Any:
        return {name: _load(self._inner, item, whole, name) for name, item in OBJECT.load(data, whole).items()}


class Choice(Codec):
    """A member of an enumeration, stored as its value."""

    def __init__(self, member: Callable[[Any], Any]) -> None:
        self._member = member

    def dump(self, value: Any, whole: _Pass) -> Any:
        return self._member(value).value

    def load(self, data: Any, whole: _Pass) -> Any:
        try:
            return self._member(data)
        except ValueError:
            raise _MismatchError("has a value that this release does not know", is_newer=True) from None


TEXTS = Many(TEXT)


class Struct(Codec, Generic[_Value]):
    """A dataclass, stored as an object. A missing key gives the attribute's default.

    `keys` must cover every attribute; `attributes` names those that differ from their key. A key in `since` is written
    only if it is not at its default, and then raises the format to the number given. One in `required` must
    be there though it has a default.
    """

    def __init__(
        self,
        cls: type[_Value],
        keys: Mapping[str, Codec],
        *,
        attributes: Mapping[str, str] | None = None,
        since: Mapping[str, int] | None = None,
        required: Collection[str] = (),
    ) -> None:
        self._cls, self._since, self._required = cls, since or {}, required
        self._keys = {key: ((attributes or {}).get(key, key), codec) for key, codec in keys.items()}
        self._defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(cls)  # type: ignore[arg-type]
        }
        if odd := self._defaults.keys() ^ {name for name, _ in self._keys.values()}:
            raise TypeError(f"the stored keys of {cls.__name__} and its attributes differ in {sorted(odd)}")

    def dump(self, value: Any, whole: _Pass) -> Any:
        data = {}
        for key, (name, codec) in self._keys.items():
            item = getattr(value, name)
            if key in self._since:
                if item == self._defaults[name]:
                    continue
                whole.format = max(whole.format, self._since[key])
            data[key] = codec.dump(item, whole)
        return data

    def load(self, data: Any, whole: _Pass) -> Any:
        unknown = OBJECT.load(data, whole).keys() - self._keys.keys()
        if unknown and not whole.skips_unknown:
            raise _MismatchError("is a field that this release does not know", min(unknown), is_newer=True)
        values = {}
        for key, (name, codec) in self._keys.items():
            if key in data or isinstance(codec, Maybe):
                values[name] = _load(codec, data.get(key), whole, key)
            elif self._defaults[name] is MISSING or key in self._required:
                raise _MismatchError("is missing", key)
        return self._cls(**values)

    def to_dict(self, value: _Value) -> dict[str, Any]:
        """The value as JSON with no format number, to pass between two parts of one release."""
        return dict(self.dump(value, _Pass()))

    def from_dict(self, data: Any, where: str, *, skips_unknown: bool = False) -> _Value:
        try:
            value: _Value = self.load(data, _Pass(skips_unknown))
        except _MismatchError as error:
            cause = f"{'.'.join(error.path)[:200] or 'it'} {error}"
            raise (_newer(where, cause) if error.is_newer else _damaged(where, cause)) from None
        return value


class Format(Generic[_Value]):
    """One stored thing, with `newest` as the last format number that this release reads.

    An unknown key counts as a newer format, since writing the thing again would lose it. `skips_unknown` is for
    things that are only ever replaced whole, such as a report.
    """

    def __init__(self, struct: Struct[_Value], *, newest: int = 1, skips_unknown: bool = False) -> None:
        self._struct, self._newest, self._skips_unknown = struct, newest, skips_unknown

    def to_dict(self, value: _Value) -> dict[str, Any]:
        whole = _Pass()
        data = self._struct.dump(value, whole)
        return {"format": whole.format, **data}

    def dumps(self, value: _Value) -> str:
        return json.dumps(self.to_dict(value), separators=(",", ":"))

    def from_dict(self, data: Any, where: str) -> _Value:
        """The value that `data` holds. `where` names the thing in an UnreadableError."""
        number = data.get("format") if isinstance(data, dict) else None
        if not isinstance(number, int) or number < 1:
            raise _damaged(where, "it has no format number")
        if number > self._newest:
            raise _newer(where, f"it is in format {number}")
        rest = {key: item for key, item in data.items() if key != "format"}
        return self._struct.from_dict(rest, where, skips_unknown=self._skips_unknown)

    def loads(self, text: str | bytes, where: str) -> _Value:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            raise _damaged(where, "it is not JSON" if text.strip() else "it is empty") from None
        return self.from_dict(data, where)


def _load(codec: Codec, data: Any, whole: _Pass, part: object) -> Any:
    try:
        return codec.load(data, whole)
    except _MismatchError as error:
        error.path.insert(0, str(part))
        raise


def _newer(where: str, cause: str) -> NewerFormatError:
    return NewerFormatError(f"{where} was written by a newer ttfleet ({cause}); use that release, or a later one")


def _damaged(where: str, cause: str) -> UnreadableError:
    return UnreadableError(f"{where} is damaged ({cause})")
