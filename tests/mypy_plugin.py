"""Has mypy refuse a msgspec Struct where only a dataclass will do. It takes one for the other."""

from mypy.plugin import Plugin
from mypy.types import Instance, UnionType, get_proper_type

_NO_STRUCTS = {
    "builtins.vars",
    *(f"dataclasses.{name}" for name in ("asdict", "astuple", "fields", "replace")),
}


def _may_be_struct(kind):
    kind = get_proper_type(kind)
    if isinstance(kind, UnionType):
        return any(map(_may_be_struct, kind.items))
    return isinstance(kind, Instance) and kind.type.has_base("msgspec.Struct")


def _refuse_struct(call):
    if call.arg_types and any(map(_may_be_struct, call.arg_types[0])):
        call.api.fail("A Struct is no dataclass: use msgspec.structs", call.context)
    return call.default_return_type


class _Structs(Plugin):
    def get_function_hook(self, fullname):
        return _refuse_struct if fullname in _NO_STRUCTS else None


def plugin(version):
    return _Structs
