"""Check a TOML document against its model, and say what is wrong in the terms of whoever typed it."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from tallyveil.errors import ConfigError
from tallyveil.spec.domain import unknown_name

Model = TypeVar("Model", bound=BaseModel)
ANY_NAME = "NAME"
MOST_FAULTS = 5


def validated(model: type[Model], document: Mapping[str, Any]) -> Model:
    """The document as the model, or an error that names each wrong key and its likely fix."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")[:MOST_FAULTS]
        sections = dict(_sections(model, ()))
        raise ConfigError("\n".join(_explained(fault, sections) for fault in faults)) from None


def _explained(fault: Mapping[str, Any], sections: Mapping[tuple[str, ...], list[str]]) -> str:
    key, kind = ".".join(map(str, fault["loc"])), fault["type"]
    *parents, last = [step for step in fault["loc"] if isinstance(step, str)] or [""]
    homes = [path for path, keys in sections.items() if last in keys and not _is_at(path, parents)]
    # Among attributes or tables any name will do, so a stray key there shows only as a value that is no section.
    if homes and (kind == "extra_forbidden" or (kind == "model_type" and (*parents, ANY_NAME) in sections)):
        places = (f"under [{'.'.join(path)}]" if path else "at the top, above the first [section]" for path in homes)
        other = "" if kind == "extra_forbidden" else " If it is a name of your own, give it a { table } of keys."
        return f"{key}: `{last}` is in the wrong section. It belongs {' or '.join(places)}.{other}"
    if kind == "extra_forbidden" and isinstance(table := fault["input"], dict) and table:
        for path, keys in sections.items():
            if path[-1:] == (ANY_NAME,) and _is_at(path[:-2], parents) and table.keys() <= {*keys}:
                return f"{key}: `{last}` is in the wrong section. It belongs under [{'.'.join(path[:-1])}]."
    if kind == "extra_forbidden":
        return str(
            unknown_name(key, last, next((keys for path, keys in sections.items() if _is_at(path, parents)), []))
        )
    if kind == "missing":
        return f"{key} is missing. Add it."
    if last in ("[key]", "name"):
        return f"{key}: a name is letters, digits and _, and starts with a letter."
    return f"{key}: {fault['msg'].removeprefix('Value error, ')}."


def _is_at(path: tuple[str, ...], steps: list[str]) -> bool:
    return len(path) == len(steps) and all(own in (step, ANY_NAME) for own, step in zip(path, steps, strict=True))


def _sections(kind: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Each section within a type, with its keys. `earlier` holds a whole specification, which no user writes."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield path, list(kind.model_fields)
        for name, field in kind.model_fields.items():
            yield from _sections(field.annotation, (*path, name)) if name != "earlier" else ()
    for inner in get_args(kind):
        yield from _sections(inner, (*path, ANY_NAME) if get_origin(kind) is dict else path)
