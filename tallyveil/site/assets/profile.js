// An area's profile. That of the root is the first page.

// So many tables are open at first, if they have at most so many values together. The others load when opened.
const FIRST_OPEN = 6, FIRST_VALUES = 12000, MOST_ROWS = 400, MOST_BARS = 25, MOST_COLUMNS = 4;

async function areaView(settings) {
  const area = await areaNamed(settings.get("a")), parent = await parentOf(area), isFirstPage = !settings.has("a");
  const reached = count(site.tables.length).filter((at) => site.tables[at].levels.includes(area.level));
  const open = (found) => (location.hash = link("area", { a: found.address }));
  const actions = h("p.actions", {},
    isFirstPage && h("a.button", { href: link("area", { a: area.address }) }, say("profile")),
    h("a.button", { href: link("map", levelsIn(area).length ? { a: area.address } : { a: parent?.address, level: site.levels[area.level].name }) }, say("on_map")),
    h("a.button", { href: link("table", { a: area.address }) }, say("in_table")),
    site.periods.length > 1 && h("a.button", { href: link("trends", { a: area.address }) }, say("trends")));
  const [tiles, within] = await Promise.all([keyFigures(area, reached), Promise.all(browsing(area, isFirstPage))]);
  if (isFirstPage) {
    const outline = site.hasOutline && (await load("outline"));
    return [h("section.hero", {}, h("div", {}, h("h1", {}, say("headline")), h("p", {}, say("introduction")), searchBox("find", say("search"), open)),
      outline && h("svg", { viewBox: outline.box.join(" "), "aria-hidden": "true" }, outline.paths.map((d) => h("path", { d })))),
      h("h2", {}, area.label), tiles, actions, within];
  }
  const higher = site.tables.filter((table) => !table.levels.includes(area.level)).map((table) => table.title);
  let values = 0;
  const cards = await Promise.all(reached.map((at, turn) =>
    tableCard(at, area, parent, turn < FIRST_OPEN && (values += site.tables[at].width) <= FIRST_VALUES)));
  return [
    h("div.heading", {}, h("div", {}, await pathTo(area), h("h1", {}, area.name || !area.level ? area.label : `${levelName(area.level)} ${area.id}`), h("p.quiet", {}, await describe(area))), searchBox("find", say("search"), open)),
    tiles, actions, within, h("h2", {}, say("profile")), h("p.quiet", {}, say("key")), cards,
    higher.length > 0 && h("p.quiet", {}, say("only_higher", { tables: higher.join("; ") })),
  ];
}

async function pathTo(area) {
  const steps = [];
  for (let above = await parentOf(area); above; above = await parentOf(above)) steps.unshift(h("li", {}, areaLink(above)));
  return steps.length > 0 && h("nav", { "aria-label": say("path") }, h("ol.path", {}, steps));
}

// The number of each universe, and then the first line of some statistics.
async function keyFigures(area, reached) {
  const tables = reached.map((at) => ({ ...site.tables[at], number: at })).sort((a, b) => a.width - b.width);
  const totals = tables.filter((table, at) => tables.findIndex((each) => each.isEverybody && each.universe === table.universe) === at);
  const chosen = [...totals.sort((a, b) => a.number - b.number), ...tables.filter((table) => !table.universe && table.width === 1)].slice(0, 4);
  return h("dl.tiles", {}, await Promise.all(chosen.map(async (table) => h("div", {},
    h("dt", {}, table.universe ? inWords(table.universe) : table.title), figureView(await headlineOf(table, area), "dd")))));
}

const browsing = (area, isOpen) => levelsIn(area).filter((level) => site.levels[level].above === area.level).map(async (level) => {
  const places = await placesIn(area, level), list = h("ul.places");
  const more = await paged(list, places, 60, async (some) => (await areasAt(level, some)).map((each) => h("li", {}, areaLink(each))));
  return h("details.card", { open: isOpen || places.length <= 24 },
    h("summary", {}, say("browse", { level: levelName(level), count: number(places.length) })), list, more);
});

async function tableCard(at, area, parent, open) {
  const body = h("div.split");
  const fill = async () => {
    const table = await tableAt(at);
    const [own, above] = await Promise.all([area, parent].map((each) => each && figuresOf(table, each.level, each.at)));
    const drawing = table.width > 1 ? chartOf(table, own, above, area, parent)
      : parent && h("p.quiet", {}, say("compared", { area: parent.label, value: valueOf(above(0)) }));
    body.replaceChildren(h("div", {}, drawing), h("div", {}, pivot(table, own),
      h("a", { href: link("table", { t: table.name, a: area.address }) }, say("in_table"))));
  };
  if (open) await fill();
  const ontoggle = () => body.firstChild || fill().catch((error) => body.replaceChildren(error.message));
  return h("details.card", { open, ontoggle, "data-table": site.tables[at].name }, h("summary", {}, site.tables[at].title), body);
}

// The dimension with the fewest categories goes across, if there is another to go down.
function pivot(table, figures) {
  const sizes = table.dimensions.map((each) => each.codes.length), least = Math.min(...sizes);
  const across = sizes.length > 1 && least <= MOST_COLUMNS ? sizes.indexOf(least) : -1;
  const rows = crossOf(sizes.map((size, at) => count(at === across ? 1 : size))), columns = count(sizes[across] ?? 1);
  const named = table.dimensions.map((each, at) => [each, at]).filter(([, at]) => at !== across);
  const headings = [named.map(([each]) => h("th", {}, table.isListed ? say("figures") : inWords(each.name))),
    columns.map((at) => h("th.number", {}, across < 0 ? say("value") : table.dimensions[across].labels[at]))];
  const isGroup = (each, at) => (each.total && !at) || each.parents.includes(at);
  const body = rows.slice(0, MOST_ROWS).map((row) => h(named.some(([each, at]) => isGroup(each, row[at])) ? "tr.total" : "tr", {},
    named.map(([each, at]) => h("th", { scope: "row" }, each.labels[row[at]])),
    columns.map((column) => figureView(figures(placeOf(table, row.map((own, at) => (at === across ? column : own))))))));
  return [grid(table.title, headings, body),
    rows.length > MOST_ROWS && h("p.quiet", {}, say("cut_short", { shown: MOST_ROWS, count: number(rows.length) }))];
}

// The dimension with the most categories is drawn. Counts are drawn as per cent, so that the parent's compare.
function chartOf(table, own, above, area, parent) {
  const { dimensions } = table, lengths = dimensions.map((each) => each.smallest.length + each.isScale / 2);
  const isCount = table.measure === "count", main = isCount ? lengths.indexOf(Math.max(...lengths)) : dimensions.length - 1;
  const sides = dimensions[main].isScale ? dimensions.findIndex((each, at) => at !== main && each.smallest.length === 2) : -1;
  const scale = (figures) => (isCount ? 100 / figures(0).value : 1), unit = isCount ? say("per_cent") : null;
  let rows = (dimensions[sides]?.smallest ?? [0]).flatMap((half, side) => dimensions[main].smallest.map((at, rank) => {
    const place = placeOf(table, dimensions.map((_, each) => (each === main ? at : each === sides ? half : 0))), figure = own(place);
    return { label: dimensions[main].labels[at], side, rank, unreliable: figure.flags & UNRELIABLE, value: figure.value * scale(own),
      low: isCount ? NaN : figure.low, high: figure.high, beside: above ? above(place).value * scale(above) : NaN };
  }));
  if (!rows.some((row) => Number.isFinite(row.value))) return null;
  const beside = parent && ["line", parent.label];
  if (sides >= 0) {
    const [left, right] = dimensions[sides].smallest.map((at) => dimensions[sides].labels[at]);
    return [legend(["own", left], ["other", right], beside), pyramid(table.title, unit, rows)];
  }
  const all = rows.length;
  rows = all > MOST_BARS && !dimensions[main].isScale ? rows.sort((a, b) => b.value - a.value).slice(0, MOST_BARS / 2) : rows.slice(0, 5 * MOST_BARS);
  return [legend(["own", area.label], rows.some((row) => row.unreliable) && ["pale", say("unreliable")], beside), barChart(table.title, unit, rows),
    rows.length < all && h("p.quiet", {}, say("chart_cut", { shown: rows.length, count: number(all) }))];
}
