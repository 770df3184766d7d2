// Elements, words and numbers. Whatever comes from a release enters the page as text.

const UNRELIABLE = 1, APPROXIMATE = 2, TOO_SMALL = 4, UNASSESSED = 8, AT_LEAST = 16, AT_MOST = 32;
const SVG = new Set(["svg", "path", "pattern", "g", "rect"]);

// An element. Attributes that start with "on" are listeners, and false or null ones are left out.
function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = SVG.has(name) ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const say = (name, fills = {}) => site.texts[name].replace(/\{(\w+)\}/g, (_, key) => fills[key]);
const inWords = (name) => name.replaceAll("_", " ").replace(/^./u, (first) => first.toUpperCase());
const levelName = (level) => inWords(site.levels[level].name);

const NUMBERS = new Intl.NumberFormat(document.documentElement.lang, { maximumFractionDigits: 6 });
const number = (value) => (Number.isNaN(value) ? "" : NUMBERS.format(value));

function intervalOf({ low, high }, shown = number) {
  const name = Number.isNaN(low) ? (Number.isNaN(high) ? null : "or_less") : Number.isNaN(high) ? "or_more" : low === high ? "no_margin" : "range";
  return name ? say(name, { low: shown(low), high: shown(high) }) : "";
}

function flagWords({ flags, low, high }, shown = number) {
  const names = ["unreliable", "approximate", "too_small", "not_assessed", "at_least", "at_most"];
  return names.filter((_, bit) => flags & (1 << bit)).map((name) => say(name, { low: shown(low), high: shown(high) })).join(", ");
}

const valueOf = (figure) => number(figure.value) || (figure.flags & ~UNASSESSED ? flagWords(figure) : say("no_value"));

// A figure with its marks, and its interval below it.
function figureView(figure, tag = "td") {
  const marks = [[UNRELIABLE, "†", "unreliable"], [APPROXIMATE, "≈", "approximate"]].filter(([bit]) => figure.flags & bit);
  return h(`${tag}.figure`, { style: tag === "dd" && `--letters:${valueOf(figure).length + 1}` },
    h(Number.isNaN(figure.value) ? "b.blank" : "b", {}, valueOf(figure)),
    marks.map(([, mark, name]) => h("abbr", { title: say(name) }, mark)),
    !Number.isNaN(figure.value) && h("small", {}, intervalOf(figure)));
}

const figureCells = (figure) => [
  h("td.number", {}, h("b", {}, number(figure.value))), h("td.number", {}, intervalOf(figure)), h("td", {}, flagWords(figure))];
const figureHeadings = () => [["th.number", "value"], ["th.number", "interval"], ["th", "note"]].map(([tag, name]) => h(tag, {}, say(name)));

const grid = (label, headings, rows) => h("div.scroll", { tabindex: 0, role: "group", "aria-label": label },
  h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)));

// Fills `holder` with `size` of the items at a time. Returns the button that adds more.
async function paged(holder, items, size, render) {
  let shown = 0;
  const more = async () => {
    holder.append(...(await render(items.slice(shown, (shown += size)))));
    button.hidden = shown >= items.length;
  };
  const button = h("button.quiet", { onclick: more }, say("show_more"));
  await more();
  return button;
}

// A view's address. A list gives its key several times.
function link(view, settings = {}) {
  const pairs = Object.entries(settings).flatMap(([key, value]) => [value ?? []].flat().map((each) => [key, each]));
  return `#${view}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;
}

// Go to the present view with some settings changed.
function change(settings) {
  const [view, query] = location.hash.slice(1).split("?"), given = new URLSearchParams(query);
  location.hash = link(view, { ...Object.fromEntries([...given.keys()].map((key) => [key, given.getAll(key)])), ...settings });
}

const areaLink = (area) => h("a", { href: link("area", { a: area.address }) }, area.label);

// `options` are pairs of a value and its label.
const choice = (id, label, options, chosen, choose) => h("label.field", {}, h("span", {}, label),
  h("select", { id, onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text))));

const clearedCategories = (table) => Object.fromEntries(table.dimensions.map((_, at) => [`d${at}`, null]));

const tableChoice = (table, suits = () => true, cleared = {}) =>
  choice("table", say("table"), site.tables.filter(suits).map((each) => [each.name, each.title]), table.name,
    (t) => change({ t, ...clearedCategories(table), ...cleared }));

// The one category of each dimension that the address names, and the controls to choose others.
function categoryChoices(table, settings) {
  const chosen = table.dimensions.map((each, at) => Math.max(each.codes.indexOf(settings.get(`d${at}`)), 0));
  const controls = table.dimensions.map((each, at) => each.codes.length > 1 && choice(`d${at}`, inWords(each.name),
    each.codes.map((code, place) => [code, each.labels[place]]), each.codes[chosen[at]], (code) => change({ [`d${at}`]: code })));
  const labels = table.dimensions.flatMap((each, at) => (each.codes.length > 1 && (chosen[at] || !each.total) ? [each.labels[chosen[at]]] : []));
  return { place: placeOf(table, chosen), controls, title: [table.title, labels.join(", ")].filter(Boolean).join(": ") };
}
