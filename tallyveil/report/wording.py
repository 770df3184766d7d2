"""The language of a questionnaire or a site, and its own texts in that language."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from tallyveil.errors import ConfigError

SHIPPED = ("en", "es", "fr")
PLACEHOLDER = re.compile(r"\{(\w+)\}")
# The part of BCP 47 that every browser's Intl accepts: a language, then perhaps a script and a region.
_TAG = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-(?:[a-z]{2}|[0-9]{3}))?", re.ASCII)
_RIGHT_TO_LEFT_LANGUAGES = {"ar", "ckb", "dv", "fa", "he", "ks", "prs", "ps", "sd", "syr", "ug", "ur", "yi"}
_RIGHT_TO_LEFT_SCRIPTS = {"adlm", "arab", "hebr", "nkoo", "rohg", "syrc", "thaa"}


@dataclass(frozen=True)
class Wording:
    language: str
    direction: str
    texts: tuple[tuple[str, str], ...]  # each name with its text
    untranslated: tuple[str, ...]  # the names of texts that are in English for want of a translation


def resolve_wording(package: str, language: str, direction: str | None, replaced: Mapping[str, str]) -> Wording:
    """The package's texts in the language, or else in English, with the user's own in their place."""
    tag = _TAG.fullmatch(language.lower())
    if tag is None:
        raise ConfigError(f'language must be a tag such as "en", "es-MX" or "sr-Latn", not {language!r}.')
    primary, script = tag.groups()
    texts = shipped_texts(package, primary if primary in SHIPPED else "en")
    for name, text in replaced.items():
        if name not in texts:
            raise ConfigError(f"texts.{name} is not one of the texts (the texts are {', '.join(sorted(texts))}).")
        if not text.strip():
            raise ConfigError(f"texts.{name} is blank. Give it words, or remove it.")
        known = PLACEHOLDER.findall(texts[name])
        if unknown := [key for key in PLACEHOLDER.findall(text) if key not in known]:
            raise ConfigError(f"texts.{name} has {{{unknown[0]}}}, which cannot be filled. Follow: {texts[name]}")
    right_to_left = script in _RIGHT_TO_LEFT_SCRIPTS if script else primary in _RIGHT_TO_LEFT_LANGUAGES
    return Wording(
        language=language,
        direction=direction or ("rtl" if right_to_left else "ltr"),
        texts=tuple({**texts, **replaced}.items()),
        untranslated=() if primary in SHIPPED else tuple(name for name in texts if name not in replaced),
    )


@cache
def shipped_texts(package: str, language: str) -> Mapping[str, str]:
    return tomllib.loads(files(package).joinpath(f"texts_{language}.toml").read_text(encoding="utf-8"))
