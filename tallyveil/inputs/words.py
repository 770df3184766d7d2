"""What the words in a column's name suggest that it holds."""

import re
import unicodedata

AGE_WORDS = {"age", "alter", "edad", "eta", "idade", "leeftijd", "alder"}
BIRTH_WORDS = re.compile(r"[dy]ob|born|.*(birth|geburt|geboorte|naiss|nacim|nasci|fodsel|fdsel).*")
SEX_WORDS = {"sex", "gender", "sexe", "sexo", "sesso", "geschlecht", "geslacht", "kjonn", "kon", "sukupuoli"}
HOUSEHOLD_WORDS = re.compile(
    r"(hh|hhld|hid|household|home|family|dwelling|serial|haushalts?|menage|hogar|famiglia|domicilio|huishouden|"
    r"husstand|hushall|kotitalous)(id|no|nr|num|nummer|number|key|code)?"
)
AMOUNT_WORDS = re.compile(
    r".*(income|wage|salar|earning|wealth|amount|einkommen|revenu|ingreso|reddito|renda|inkom|inntekt).*|rent|pay|price"
)
ID_WORDS = {"id", "no", "nr", "num", "number", "key"}


def words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    plain = unicodedata.normalize("NFKD", spaced).encode("ascii", "ignore").decode()
    return set(re.findall(r"[a-z0-9]+", plain.lower()))


def is_age(name: str) -> bool:
    return bool(words(name) & AGE_WORDS)


def is_amount(name: str) -> bool:
    return any(map(AMOUNT_WORDS.fullmatch, words(name)))


def is_birth(name: str) -> bool:
    return any(map(BIRTH_WORDS.fullmatch, words(name)))


def is_sex(name: str) -> bool:
    return bool(words(name) & SEX_WORDS)


def is_family(name: str) -> bool:
    return any(word.startswith(("famil", "famigl")) for word in words(name))


def is_household(name: str) -> bool:
    """Whether the name is that of a household's id, and not of its size or type."""
    rest = words(name) - ID_WORDS - {"code"}
    return bool(rest) and all(map(HOUSEHOLD_WORDS.fullmatch, rest))
