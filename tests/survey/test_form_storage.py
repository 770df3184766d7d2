"""What a browser keeps, across respondents, surveys and changes to a survey."""

import json
from contextlib import ExitStack, contextmanager

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect
from starlette.routing import Mount, Route
from survey.surveys import SMOKES, WEIGHT, forget, rows_of, serving

from tallyveil.report.wording import shipped_texts
from tallyveil.survey.collector import collector_app
from tallyveil.survey.form import render_form
from tallyveil.survey.spec import parse_survey
from tallyveil.survey.store import open_store

KEYS = {"title": "Health", "groups": {"region": ["North", "South"]}, "questions": {"weight": WEIGHT}}
MORE = {"smokes": SMOKES, "weight": WEIGHT}
TEXTS = shipped_texts("tallyveil.survey", "en")
DRAW = {"question": "weight", "s": 1, "b": 0, "report_id": "5e" * 16}
# As the pages of Tallyveil 0.1 and 0.2 saved them for KEYS, the second behind a link with no last slash.
SAVED = {
    "tallyveil/faab267fb3f2/submission": {
        "format_version": "1",
        "fingerprint": "faab267fb3f2",
        "groups": {"region": "South"},
        "reports": [DRAW],
    },
    f"tallyveil/response/{'1e' * 16}": {
        "id": "1e" * 16,
        "person": "1e" * 16,
        "order": 0,
        "fingerprint": "faab267fb3f2-c9aaa053",
        "title": "Health",
        "address": "SITE/reports",
        "groups": {"region": "South"},
        "draws": [DRAW | {"design": "4b257a8ce3a81154", "wording": "d5eb42108dda5880"}],
        "received": False,
    },
}


class Site:
    """Real collectors under one origin, and one browser that visits them."""

    def __init__(self, app, address, page, folder, stack):
        self.app, self.address, self.page, self.folder, self.stack = app, address, page, folder, stack
        self.posts, self.files = [], []
        page.context.on("request", self.note)
        stack.callback(page.context.remove_listener, "request", self.note)

    def note(self, request):
        if request.method == "POST":
            self.posts.append(request.post_data)

    def open(self, place="a", **keys):
        """Put a survey, with a new file of reports, at the place, and go there."""
        survey = parse_survey(KEYS | keys)
        self.files.append(self.folder / f"{len(self.files)}.csv")
        store = self.stack.enter_context(open_store(survey, self.files[-1], scratch=self.folder))
        self.app.routes.insert(0, Mount(f"/{place}", collector_app(survey, store)))
        self.page.goto(f"{self.address}/{place}/")
        return survey

    def asked(self):
        return self.page.locator("legend:visible").all_inner_texts()

    def answer(self, region="South", said="received"):
        for field in self.page.locator(".answer[type=text]:visible").all():
            field.fill("70")
        for choice in self.page.locator(".answer[value='1']:visible").all():
            choice.check()
        for choices in self.page.locator("select:visible").all():
            choices.select_option(label=region)
        self.press("send", said)

    def press(self, button, said=None):
        """Press the first button with the text of that name, or with those words."""
        self.page.locator("button:visible", has_text=TEXTS.get(button, button).split(" {")[0]).first.click()
        if said:
            self.says(said)

    def says(self, name):
        expect(self.page.locator("#status")).to_contain_text(TEXTS[name])

    def receipt(self):
        return self.page.text_content("#sent")

    @contextmanager
    def another_tab(self):
        first, self.page = self.page, self.page.context.new_page()
        self.stack.callback(self.page.close)
        self.page.goto(first.url)
        yield
        self.page = first
        first.bring_to_front()

    def regions(self):
        return [row["region"] for row in rows_of(self.files[-1])]

    def draws(self, file=-1):
        return [(row["question"], row["s"], row["b"], row["report_id"]) for row in rows_of(self.files[file])]

    def posted(self):
        return [tuple(map(str, each.values())) for each in json.loads(self.posts[-1])["reports"]]

    def offline_once(self):
        self.page.route("**/reports", lambda route: route.abort(), times=1)


@pytest.fixture(scope="module")
def server():
    app = FastAPI()
    with serving(app) as address:
        yield app, address


@pytest.fixture(scope="module")
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def site(page, server, tmp_path):
    page.unroute_all()
    forget(page, server[1])
    with ExitStack() as stack:
        yield Site(*server, page, tmp_path, stack)


@pytest.fixture
def own_site(browser, server, tmp_path):
    """A site in a browser of its own, for a test that changes the browser."""
    with browser.new_context() as context, ExitStack() as stack:
        yield Site(*server, context.new_page(), tmp_path, stack)


def test_a_retry_resends_and_a_success_is_remembered(site):
    site.open()
    site.offline_once()
    site.answer(said="not_arrived")
    site.press("retry", "received")
    site.offline_once()
    site.press("resend", "not_resent")
    site.page.reload()
    site.says("answered")
    site.offline_once()
    site.press("resend", "not_resent")
    site.press("resend", "answered")
    assert (len(site.posts), len(set(site.posts)), len(site.draws())) == (5, 1, 1)


def test_each_person_on_a_device_gets_a_blank_page_and_only_their_own_receipt(site):
    site.open()
    blank = site.page.locator("#form").inner_html()
    for details in ("#guarantee", "#limit-box"):
        site.page.click(f"{details} summary")
    site.page.fill("#limit", "9")
    site.offline_once()
    site.answer("North", said="not_arrived")
    site.page.click("#receipt summary")
    expect(site.page.locator("#twice")).to_be_visible()
    site.press("another_person", "asked_before")
    assert (site.page.locator("#form").inner_html(), site.page.locator("[open]").count()) == (blank, 0)
    assert site.page.input_value(".answer") == site.page.input_value("#limit") == site.receipt() == ""
    site.offline_once()  # the first person's report fails again, which is not the second's concern
    site.answer("South")
    assert json.loads(site.receipt()) == json.loads(site.posts[-1])
    site.page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    site.says("answered")
    assert (site.receipt(), site.regions()) == ("", ["South", "North"])


@pytest.mark.parametrize(
    ("button", "said", "regions"),
    [("discard", "answered", ["North"]), ("send_as_another", "received", ["North", "South"])],
)
def test_answers_in_a_second_tab_wait_until_the_respondent_says_whose_they_are(site, button, said, regions):
    site.open()
    with site.another_tab():
        site.answer("North")
    site.answer("South", said=None)
    site.page.press(".answer", "Enter")
    for beneath in ("#discard", "#send-anyway"):
        site.page.dispatch_event(beneath, "click", {"detail": 2})  # the end of a double click on Send
    expect(site.page.locator("#not-sent")).to_be_focused()
    assert (site.page.input_value(".answer"), len(site.posts)) == ("70", 1)
    site.press(button, said)
    assert site.regions() == regions


def test_a_report_that_another_tab_has_continued_is_not_continued_again(site):
    site.open()
    site.answer()
    site.open(questions=MORE)
    site.press("continue", "continued")
    with site.another_tab():
        site.press("continue", "continued")
        site.answer()
    site.answer(said=None)
    assert site.page.locator("button:visible").all_inner_texts() == [TEXTS["discard"]]
    assert len(site.posts) == 2


def test_a_continued_report_is_neither_sent_above_the_limit_nor_shown(site):
    site.open()
    site.answer()
    site.open(questions=MORE)
    site.press("continue", "continued")
    site.page.click("#limit-box summary")
    site.page.fill("#limit", "2.5")
    site.answer(said=None)
    assert site.page.inner_text("#limit-reading") == TEXTS["over_limit_continued"]
    assert (site.page.inner_text("#over-limit"), len(site.posts), site.page.evaluate("localStorage.length")) == (
        "",
        1,
        1,
    )
    site.page.fill("#limit", "3")
    site.answer()
    assert (site.draws()[1:], site.receipt()) == (site.draws(0), "")


def test_a_saved_reports_group_is_in_the_words_of_the_form(site):
    site.open()
    site.answer()
    for region in (
        {"labels": ["South"], "label_texts": {"South": "Sur"}},
        {"labels": ["S"], "label_texts": {"S": "Sur"}, "renamed": {"South": "S"}},
    ):
        site.open(title="Salud", language="es", groups={"region": region})
        assert site.page.inner_text("#offers").endswith("(Health, Sur)")


def test_every_link_to_a_sub_path_reaches_one_collector(site):
    form = HTMLResponse(render_form(site.open()))
    site.app.routes[:0] = [Route("/a", form), Route("/a/form.html", form)]  # as a proxy that does not redirect
    site.page.goto(f"{site.address}/a?from=mail#top")
    site.answer()
    for path in ("a/", "a/form.html"):
        site.page.goto(f"{site.address}/{path}")
        site.says("answered")
    assert len(site.draws()) == 1


def test_a_collector_that_never_replies_is_given_up_without_abort_signal(own_site):
    site = own_site
    site.page.add_init_script("delete AbortSignal.timeout")
    site.page.clock.install()
    site.open()
    held = []
    site.page.route("**/reports", lambda route: held.append(route), times=1)
    site.answer(said="sending")
    site.page.clock.fast_forward(31_000)
    site.says("not_arrived")
    site.press("retry", "received")
    held[0].abort()


def test_another_survey_or_another_wording_never_takes_the_report(site):
    site.open()
    site.offline_once()
    site.answer(said="not_arrived")
    site.open("b", title="Parcels")
    assert site.asked() == ["weight", "region"]
    site.open("a", questions={"weight": WEIGHT | {"text": "Your ideal weight?"}})
    site.says("asked_before")
    assert (site.asked(), len(site.posts)) == (["Your ideal weight?", "region"], 1)
    first = site.posted()
    site.answer()
    assert site.draws() != first
    site.open("a")
    site.says("answered")
    assert site.draws() == first


def test_a_question_under_a_new_key_is_not_asked_again_without_a_warning(site):
    site.open()
    site.answer()
    site.open(questions={"kilos": WEIGHT | {"text": "weight"}})
    site.says("asked_before")


def test_a_change_that_leaves_a_question_the_same_keeps_its_draw(site):
    survey = site.open()
    site.answer()
    first = site.draws()
    site.open(language="en-GB", texts={"send": "Go"}, confidence=0.9, questions={"weight": WEIGHT | {"text": "Weight"}})
    site.says("answered")
    site.open(title="Santé", questions={"weight": WEIGHT | {"text": "Poids"}}, same_as=[survey.fingerprint])
    site.says("answered")
    for change in ({"title": "Health today"}, {"place": "moved"}):
        site.open(**change)
        assert site.asked() == site.draws() == []
        site.press("continue", "received")
        assert site.draws() == first
    for smokes in (SMOKES, SMOKES | {"text": "Do you vape?"}):
        site.open(questions={"smokes": smokes, "weight": WEIGHT})
        site.press("continue", "continued")
        assert site.asked() == [smokes.get("text", "smokes")]
        site.answer()
        assert site.draws()[1:] == first


def test_each_person_keeps_their_one_question_when_questions_are_added(site):
    site.open(ask="one", questions=dict.fromkeys("ab", SMOKES))
    site.answer("North")
    site.press("another_person")
    site.answer("South")
    site.open(ask="one", questions=dict.fromkeys("abcdefghijklmnop", SMOKES))
    site.press("South", "received")
    site.press("North", "received")
    assert site.draws() == site.draws(0)[::-1]


def test_after_a_group_is_renamed_only_the_group_is_asked(site):
    site.open()
    site.offline_once()
    site.answer(said="not_arrived")
    first = site.posted()
    site.open(groups={"region": ["North", "Southern"]})
    site.says("regrouped")
    assert site.asked() == ["region"]
    site.answer("Southern")
    assert (site.draws(), site.regions()) == (first, ["Southern"])


@pytest.mark.parametrize("key", SAVED)
def test_what_a_released_page_saved_and_could_not_send_is_sent_when_it_is_claimed(site, key):
    site.open()
    saved = json.dumps(SAVED[key]).replace("SITE", site.address)
    site.page.evaluate("([key, value]) => localStorage.setItem(key, value)", [key, saved])
    site.page.reload()
    site.says("earlier")
    assert site.asked() == site.posts == []
    site.press("continue", "received")
    assert site.draws() == [("weight", "1", "0", "5e" * 16)]
    site.open("b", title="Parcels")
    assert site.asked() == ["weight", "region"]
