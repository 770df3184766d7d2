// Shows the view that the address names.

const aboutView = () => h("article.card", {}, h("h1", {}, say("about_title")),
  [say("about_noise"), say("about_intervals"), say("about_unreliable", { share: `${number(100 * site.unreliable)}%` })].map((text) => h("p", {}, text)),
  h("p.actions", {}, site.pages.map((href) => h("a.button", { href }, say(href === "report.html" ? "report" : "quality_note")))),
  [...site.notes, say("about_charts")].map((text) => h("p.quiet", {}, text)));

const VIEWS = new Map(Object.entries({ area: areaView, map: mapView, table: tableView, trends: trendsView, about: aboutView }));
const main = document.querySelector("main"), SITE_TITLE = document.title;
let shownView = null;

async function show() {
  const address = location.hash, [given, query] = address.slice(1).split("?"), view = VIEWS.has(given) ? given : "area";
  main.setAttribute("aria-busy", true);
  let content;
  try {
    site ??= await load("site");
    content = await VIEWS.get(view)(new URLSearchParams(query));
  } catch (error) {
    if (!(error instanceof Refusal)) console.error(error);
    content = [h("h1", {}, site?.texts.went_wrong ?? SITE_TITLE), h("p.notice", {}, error.message)];
  }
  if (address !== location.hash) return;
  // A change of settings keeps the reader's place. Another page starts from its top.
  const focused = document.activeElement.id, scrolled = [...main.querySelectorAll(".options")].map((each) => [each.id, each.scrollTop]);
  main.replaceChildren(h("div", {}, content));
  if (view === shownView && view !== "area") {
    for (const [id, top] of scrolled) document.getElementById(id)?.scrollTo(0, top);
    (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  } else if (shownView) (main.focus({ preventScroll: true }), scrollTo(0, 0));
  shownView = view;
  document.title = `${main.querySelector("h1").textContent} · ${SITE_TITLE}`;
  for (const tab of document.querySelectorAll("[data-view]")) tab.setAttribute("aria-current", tab.dataset.view === view ? "page" : "false");
  main.setAttribute("aria-busy", false);
}

document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", show);
show();
