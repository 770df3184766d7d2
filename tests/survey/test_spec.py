from fractions import Fraction

import pytest
from survey.surveys import REPOSITORY, SMOKES, WEIGHT, survey_of

from tallyveil.errors import ConfigError
from tallyveil.report.wording import PLACEHOLDER, SHIPPED, shipped_texts
from tallyveil.survey.spec import is_survey, load_survey, parse_survey


def test_total_epsilon_is_exact():
    questions = {"a": SMOKES | {"epsilon": 0.1}, "b": SMOKES | {"epsilon": 0.2}}
    assert parse_survey({"questions": questions}).total_epsilon == Fraction(3, 10)
    assert parse_survey({"questions": questions, "ask": "one"}).total_epsilon == Fraction(1, 5)


def test_a_question_inherits_unless_it_overrides():
    questions = {"weight": WEIGHT, "smokes": SMOKES | {"mechanism": "bisample"}}
    survey = parse_survey({"mechanism": "privkv", "questions": questions})
    assert [question.mechanism for question in survey.questions] == ["privkv", "bisample"]


def test_the_fingerprint_follows_what_is_asked_and_how_it_is_perturbed():
    same = [
        survey_of(),
        survey_of({"text": " WEIGHT", "epsilon": 2.0}, language="fr", confidence=0.9, groups=["region"]),
    ]
    changes = [{"epsilon": 2.1}, {"range": [20, 201]}, {"mechanism": "privkv"}, {"compulsory": True}]
    changes += [{"text": "Your dog's weight?"}, {"unit": "lb"}]
    others = [*map(survey_of, changes), survey_of(period=2027), survey_of(ask="one"), survey_of(title="Parcels")]
    assert same[0].fingerprint == same[1].fingerprint
    assert len({survey.fingerprint for survey in same + others}) == 1 + len(others)


@pytest.mark.parametrize("language", SHIPPED[1:])
def test_a_shipped_language_has_every_text_with_its_placeholders(language):
    english, other = (
        {name: sorted(PLACEHOLDER.findall(text)) for name, text in shipped_texts("tallyveil.survey", each).items()}
        for each in ("en", language)
    )
    assert other == english


def test_the_direction_follows_the_language_and_its_script():
    directions = {"en": "ltr", "he": "rtl", "az-Arab": "rtl", "ks-Deva-IN": "ltr"}
    assert {tag: survey_of(language=tag).wording.direction for tag in directions} == directions
    assert survey_of(language="ku", direction="rtl").wording.direction == "rtl"


@pytest.mark.parametrize(
    ("weight", "keys", "words"),
    [
        ({"epsilon": 0}, {}, "questions.weight.epsilon"),
        ({"epsilon": True}, {}, "questions.weight.epsilon"),
        ({"epsilom": 1}, {}, '"epsilom".*"epsilon"'),
        ({"range": [200, 20]}, {}, r"questions\.weight\.range "),
        ({"range": None}, {}, r"questions\.weight .*range = "),
        ({"type": "yes_no"}, {}, r"questions\.weight .*range(?! =)"),
        ({"type": "yes_no", "range": None, "missing_codes": [0]}, {}, "yes_codes.*no_codes.*missing_codes"),
        ({"expected_mean": 5}, {}, "expected_mean .*20 .*200"),
        ({}, {"mechanism": "piecewise"}, "compulsory = true"),
        ({"compulsory": True}, {"limit_column": "limit"}, "compulsory.*limit_column"),
        ({}, {"groups": ["Weight"]}, "'weight' .*groups"),
        ({}, {"groups": ["limit"], "limit_column": "limit"}, "'limit' .*limit_column"),
        ({}, {"groups": ["b"]}, r"groups\.b "),
        ({}, {"groups": ["=cmd"]}, "'=cmd'"),
        ({}, {"groups": {"region": ["a", "a"]}}, r"groups\.region "),
        ({}, {"groups": {"region": {"labels": ["a"], "renamed": {"b": "c"}}}}, r"region\.renamed .*'c'"),
        ({}, {"groups": {"region": {"labels": ["a", "b"], "renamed": {"b": "a"}}}}, r"groups\.region "),
        ({}, {"groups": {"region": {"labels": ["a"], "label_texts": {"b": "B"}}}}, r"region\.label_texts .*'b'"),
        ({}, {"groups": {"region": {"label": ["a"]}}}, '"label".*"labels"'),
        ({}, {"language": "Spanish"}, "language .*'Spanish'"),
        ({}, {"texts": {"sned": "Go"}}, r"texts\.sned .*send"),
        ({}, {"texts": {"send": " "}}, r"texts\.send "),
        ({}, {"texts": {"range": "{bajo} a {high}"}}, "{bajo}.*{low}"),
        ({}, {"same_as": ["Health"]}, "same_as"),
        ({}, {"questions": {}}, "questions"),
    ],
)
def test_a_bad_configuration_names_the_cause(weight, keys, words):
    with pytest.raises(ConfigError, match=words):
        survey_of(weight, **keys)


def test_telling_a_survey_from_other_files(tmp_path):
    assert is_survey(REPOSITORY / "examples/survey/survey.toml")
    for name, content in {"release.toml": b'dataset = "x"', "a.csv": b"a,b\n", "b.bin": b"\xff\xfe"}.items():
        (tmp_path / name).write_bytes(content)
        assert not is_survey(tmp_path / name)
        with pytest.raises(ConfigError, match=name):
            load_survey(tmp_path / name)
    assert not is_survey(tmp_path / "absent.toml")
