"""The questionnaire, driven in headless Chromium against a real collector."""

import json
import re

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from markupsafe import Markup
from playwright.sync_api import expect
from scipy.stats import chisquare
from survey.surveys import SMOKES, WEIGHT, chances, collecting, forget, question_of, rows_of, survey_of

from tallyveil.errors import ConfigError
from tallyveil.report.wording import shipped_texts
from tallyveil.survey.form import render_form
from tallyveil.survey.respondent import MECHANISMS, TOTAL, perturb
from tallyveil.survey.spec import parse_survey

KEYS = {"groups": {"region": ["North", "South"]}, "questions": {"weight": WEIGHT, "smokes": SMOKES}}
SURVEY = parse_survey(KEYS)
TEXTS = shipped_texts("tallyveil.survey", "en")
ARABIC = "\u0667\u0662\u066b\u0665"  # 72.5
# With this draw BiSample sends (0, 0) for the top of the range or no answer, and (0, 1) for the bottom.
# With the next it sends (1, 0) for the bottom or no answer, and (1, 1) for the top.
TELLS_BOTTOM, TELLS_TOP = TOTAL // 4, 3 * TOTAL // 4


@pytest.fixture
def own_page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def page(browser):
    """One page for the tests that store nothing and change no setting."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def visitor(browser):
    """One page for the tests that answer at the collector, each of which starts with `visit`."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    path = tmp_path_factory.mktemp("form") / "reports.csv"
    with collecting(SURVEY, path) as address:
        yield address, path


def open_file(page, tmp_path, survey, collector=None):
    (tmp_path / "form.html").write_text(render_form(survey, collector), encoding="utf-8")
    page.goto((tmp_path / "form.html").as_uri())


def visit(page, collector) -> list:
    """Open the form as a new respondent, and give the requests that are made from then on."""
    forget(page, collector[0])
    requests = watch(page)
    page.goto(collector[0])
    return requests


def watch(page) -> list:
    requests = []
    page.on("request", lambda request: requests.append(request))
    return requests


def answer(page, weight="137.25", decline=False, limit=""):
    page.locator("#question-0 .answer").fill(weight)
    page.get_by_label(TEXTS["yes"]).check()
    page.get_by_label("region").select_option("South")
    if decline:
        page.locator("#question-0 .decline").check()
    if limit:
        page.locator("#limit-box summary").click()
        page.locator("#limit").press_sequentially(limit)
    page.get_by_role("button", name=TEXTS["send"], exact=True).click()


def received(page):
    expect(page.locator("#status")).to_contain_text(TEXTS["received"])


def test_the_page_and_python_have_one_distribution(page, tmp_path):
    questions = {name: WEIGHT | {"mechanism": name, "compulsory": question_of(name).compulsory} for name in MECHANISMS}
    survey = parse_survey({"questions": questions})
    open_file(page, tmp_path, survey)
    count = """([number, value]) => {
        const question = survey.questions[number], counts = question.reports.map(() => 0);
        for (let i = 0; i < 30000; i++) counts[question.reports.indexOf(perturb(question, value))]++;
        return counts;
    }"""
    # The browser's own generator cannot be seeded, so the threshold is one that chance all but never reaches.
    for number, question in enumerate(survey.questions):
        for value in [65.3] + [None] * (not question.compulsory):
            counts = page.evaluate(count, [number, value])
            assert chisquare(counts, 30_000 * chances(question, value)).pvalue > 1e-9
            assert chisquare(counts, 30_000 * chances(question, 90)).pvalue < 1e-9

    replay = """([number, cases]) => JSON.stringify(JSON.parse(cases).map(([value, ...words]) => {
        crypto.getRandomValues = (array) => (array.set(words), array);
        return perturb(survey.questions[number], value);
    }))"""
    chance = np.random.default_rng(0)
    for number, question in enumerate(survey.questions):
        values = [20, 200, *chance.uniform(0, 220, 1000).tolist()] + [None] * 200 * (not question.compulsory)
        cases = [(value, *chance.integers(TOTAL, size=2).tolist()) for value in values]
        cases += [(20, edge + step, 0) for edge in question.table.running_totals[0][:-1] for step in (-1, 0)]
        in_python = [
            perturb(
                value,
                (20, 200),
                2,
                mechanism=question.mechanism,
                clip=True,
                random_bytes=lambda _, w=words: np.array(w, "<u4").tobytes(),
            )
            for value, *words in cases
        ]
        assert list(map(tuple, json.loads(page.evaluate(replay, [number, json.dumps(cases)])))) == in_python


@pytest.mark.parametrize(
    ("entered", "drawing", "sent"),
    [
        ({"weight": "200"}, TELLS_TOP, [1, 1]),
        ({"weight": "20"}, TELLS_BOTTOM, [1, 0]),
        ({"weight": "200", "decline": True}, TELLS_TOP, [0, 1]),
        ({"weight": "20", "decline": True}, TELLS_BOTTOM, [0, 0]),
        ({"weight": "200", "limit": "2.9"}, TELLS_TOP, [0, 0]),
        ({"weight": "200", "limit": "0,5"}, TELLS_TOP, [0, 0]),
        ({"weight": "200", "limit": "3"}, TELLS_TOP, [1, 1]),
    ],
)
def test_what_is_entered_is_what_is_perturbed(visitor, collector, entered, drawing, sent):
    visit(visitor, collector)
    visitor.evaluate(f"""() => {{
        const real = crypto.getRandomValues.bind(crypto);
        crypto.getRandomValues = (array) => array.length == 2 ? array.fill({drawing}) : real(array);
    }}""")
    answer(visitor, **entered)
    received(visitor)
    assert [int(row["b"]) for row in rows_of(collector[1])[-2:]] == sent


def test_no_request_holds_the_answer_and_declining_has_the_same_shape(visitor, collector):
    shapes = set()
    for entered in ({}, {"decline": True}, {"limit": "0.375"}):
        requests = visit(visitor, collector)
        answer(visitor, **entered)
        received(visitor)
        assert [request.url for request in requests] == [f"{collector[0]}/", f"{collector[0]}/reports"]
        body, headers = requests[1].post_data, json.dumps(requests[1].all_headers(), sort_keys=True)
        seen = body + headers + visitor.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
        assert "137.25" not in seen and "0.375" not in seen
        shapes.add((re.sub(r'"[0-9a-f]{32}"|(?<=:)[01]\b', "?", body), headers))
    assert len(shapes) == 1


def test_nothing_is_sent_if_it_cannot_be_saved_or_is_out_of_range(own_page, collector):
    page = own_page
    page.add_init_script("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }")
    page.goto(collector[0])
    requests = watch(page)
    answer(page, weight="201")
    expect(page.locator("#status")).to_be_hidden()
    answer(page)
    expect(page.locator("#status")).to_contain_text(TEXTS["no_storage"])
    assert requests == []


def test_one_question_is_drawn_and_kept_and_a_page_elsewhere_can_send_it(own_page, tmp_path):
    page, survey = own_page, parse_survey({"ask": "one", "questions": dict.fromkeys("abcdefgh", SMOKES)})
    with collecting(survey, tmp_path / "reports.csv", origins=("null",)) as address:
        open_file(page, tmp_path, survey, address)
        shown = set()
        for _ in range(4):
            page.reload()
            shown.add(page.locator("fieldset:visible legend").inner_text())
        page.locator(".answer:visible").first.check()
        page.get_by_role("button", name=TEXTS["send"], exact=True).click()
        received(page)
    assert [row["question"] for row in rows_of(tmp_path / "reports.csv")] == list(shown)


def test_the_surveys_text_stays_text(page, tmp_path):
    text = "</script><img src=x>\"'{{ 1 }}&amp;"
    open_file(
        page,
        tmp_path,
        parse_survey(
            {"title": text, "texts": {"send": text}, "groups": {"g" + text: [text]}, "questions": {text: WEIGHT}}
        ),
    )
    assert page.locator("h1").inner_text() == page.locator("#text-0").inner_text() == text
    assert page.locator("[type=submit]").inner_text() == text
    assert (page.evaluate("survey.questions[0].name"), page.locator("img").count()) == (text, 0)


def test_a_number_typed_key_by_key_is_understood_or_asked_again(browser, tmp_path):
    """The survey's language decides, so each is typed in a browser whose own decimal mark is the other one."""
    spanish = shipped_texts("tallyveil.survey", "es")
    typed = {
        ("en", "de-DE"): {
            "72,5": TEXTS["understood"].format(value="72.5 kg"),
            "1,500": TEXTS["understood"].format(value="1500 kg"),
            "1.500": TEXTS["ambiguous"].format(smaller="1.5", larger="1500"),
            ARABIC: TEXTS["understood"].format(value="72.5 kg"),
            "7 2": TEXTS["not_a_number"].partition("{")[0],
            "9001": TEXTS["out_of_range_clip"].format(value="9001", low="0", high="9000"),
        },
        ("es", "en-US"): {
            "72,5": spanish["understood"].format(value="72,5 kg"),
            "1.500": spanish["understood"].format(value="1500 kg"),
            "1,125": spanish["ambiguous"].format(smaller="1,1250", larger="1125"),
        },
    }
    for (language, locale), cases in typed.items():
        with browser.new_context(locale=locale) as context:
            page = context.new_page()
            weight = {"range": [0, 9000], "unit": "kg", "out_of_range": "clip"}
            open_file(page, tmp_path, survey_of(weight, language=language))
            page.locator(".answer").press("Enter")
            for keys, said in cases.items():
                page.keyboard.press("Control+A")
                page.keyboard.type(keys)
                assert said in page.locator("#reading-0").inner_text()
            page.keyboard.press("Enter")
            assert page.locator("#form").is_visible() and page.evaluate("localStorage.length") == 0


@pytest.mark.parametrize(
    ("language", "meanings"),
    [
        ("en", {"1,500": [1500], "1.500": [1.5, 1500], "72.125": [72.125], "0,500": [0.5], "12,34,567": [1234567]}),
        ("es-MX", {"1,500": [1500], "1.500": [1.5, 1500]}),
        ("fr", {"1 500,25": [1500.25], "1.500": [1.5, 1500], "1,500": [1.5, 1500], "72.5": [72.5]}),
    ],
)
def test_what_a_text_can_mean(page, tmp_path, language, meanings):
    anywhere = {"1.234,5": [1234.5], "1,234.5": [1234.5], "1'500": [1500], ",5": [0.5], "7.": [7], "\u22128": [-8]}
    anywhere |= {"७२": [72], "۷۲": [72], "\uff17\uff12\uff0e\uff15": [72.5], "\U0001d7df": [7], "\u200f 7 ": [7]}
    nothing = ["", "-", ".", "1e3", "7²", "½", "72 kg", "1,2,3", "1.500.5", "0 500", "1 50", "0x10", "5-", "9" * 400]
    expected = meanings | anywhere | {text: [] for text in nothing}
    open_file(page, tmp_path, survey_of(language=language))
    read = "texts => texts.map(text => readNumber(text, {plausible: value => value < 9000, trustThousands: true}))"
    assert dict(zip(expected, page.evaluate(read, list(expected)), strict=True)) == expected


def test_a_limit_that_is_not_understood_stops_the_form(visitor, collector):
    visit(page := visitor, collector)
    answer(page, limit="1,500")
    assert page.locator("#limit-reading").inner_text() == TEXTS["ambiguous"].format(smaller="1.5", larger="1500")
    for limit in ("low", "-1"):
        page.locator("#limit").fill(limit)
        page.locator("#limit-box summary").click()
        page.locator("[type=submit]").click()
        expect(page.locator("#limit")).to_be_focused()
    assert page.evaluate("localStorage.length") == 0


def test_an_office_words_the_page_in_its_own_language(page, tmp_path):
    region = {"text": "أين تسكن؟", "labels": ["N", "S"], "label_texts": {"S": "الجنوب"}}
    texts = {"understood": "فهمنا {value}"}
    open_file(page, tmp_path, survey_of(language="ar-EG", texts=texts, groups={"region": region}))
    page.locator(".answer").fill("72.5")
    page.get_by_label("أين تسكن؟").select_option(label="الجنوب")
    assert page.evaluate("[document.documentElement.lang, document.dir]") == ["ar-EG", "rtl"]
    assert page.locator("#reading-0").inner_text() == f"فهمنا {ARABIC}"
    assert page.evaluate("readGroup(survey.groups[0]).value") == "S"


def test_on_a_phone_a_question_comes_first_and_the_page_is_accessible(own_page, collector, tmp_path):
    page = own_page

    def check():
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        results = Axe().run(page)
        assert results.violations_count == 0, results.generate_report()

    page.set_viewport_size({"width": 360, "height": 640})
    for language in ("es", "fr", "en"):
        open_file(page, tmp_path, parse_survey(KEYS | {"language": language}))
        box = page.locator("#question-0").bounding_box()
        assert box["y"] + box["height"] < 500
    page.goto(collector[0])
    page.locator("[type=submit]").click()
    check()
    answer(page)
    received(page)
    check()


def test_the_page_states_the_guarantee_and_its_limits():
    page = render_form(SURVEY)
    words = Markup(page[page.index("<main>") : page.index("</main>")]).striptags()
    assert TEXTS["guarantee"].format(epsilon=3, factor=20.1, belief=95.3) in words
    assert TEXTS["caveat_declining"] in words and TEXTS["caveat_trust"] in words


def test_a_form_needs_listed_labels_and_a_plain_address():
    with pytest.raises(ConfigError, match=r"\[groups\].*region"):
        render_form(survey_of(groups=["region"]))
    with pytest.raises(ConfigError, match="--collector"):
        render_form(SURVEY, "https://a.example; script-src *")
