// One value of every area of a level: on a map, or ranked where there are no boundaries.

// From ColorBrewer's YlGnBu. The classes differ in lightness, so they are told apart without hue.
const CLASSES = ["#ffffcc", "#a1dab4", "#41b6c4", "#2c7fb8", "#253494"], NO_VALUE = "#d5d9dd";
const MOST_MAPPED = 40000, FIRST_MAPPED = 3000, MOST_RANKED = 30;

async function mapView(settings) {
  const area = await areaNamed(settings.get("a")), inside = levelsIn(area).length ? levelsIn(area) : [area.level];
  const suits = (table) => inside.some((level) => table.levels.includes(level));
  const table = await tableNamed(settings.get("t"), suits), levels = inside.filter((level) => table.levels.includes(level));
  const first = levels.findLast((at) => site.levels[at].isNested && site.levels[at].count <= FIRST_MAPPED * site.levels[area.level].count);
  const level = levels.find((at) => site.levels[at].name === settings.get("level")) ?? first ?? levels[0];
  const { place, controls, title } = categoryChoices(table, settings);
  const mayShare = table.measure === "count" && place > 0 && table.dimensions.every((each) => each.total), isShare = mayShare && settings.get("as") === "share";
  const panel = h("div.panel", {}, tableChoice(table, (each) => suits(each) || each.name === table.name), controls,
    mayShare && choice("as", say("shown_as"), [["count", say("number")], ["share", say("per_cent")]], isShare ? "share" : "count", (as) => change({ as })),
    levels.length > 0 && choice("level", say("level"), levels.map((at) => [site.levels[at].name, levelName(at)]), site.levels[level].name, (name) => change({ level: name })),
    searchBox("within", `${say("in_area")}: ${area.label}`, (found) => change({ a: found.address })),
    area.level > 0 && h("button.quiet", { onclick: () => change({ a: null }) }, say("whole")));
  const page = (...content) => [h("h1", {}, title), h("p.quiet", {}, [isShare ? say("per_cent") : inWords(table.universe), levelName(level ?? area.level), area.label].filter(Boolean).join(" · ")), h("div.sided", {}, panel, h("div", {}, content))];
  if (level === undefined) return page(h("p.notice", {}, say("left_out", { areas: area.label })));
  const places = level === area.level ? [area.at] : await placesIn(area, level);
  if (places.length > MOST_MAPPED) return page(h("p.notice", {}, say("too_many", { count: number(places.length), most: number(MOST_MAPPED) })));
  const rows = await Promise.all(places.map(async (at) => {
    const figures = await figuresOf(table, level, at);
    return { at, ...(isShare ? shareOf(figures(place), figures(0)) : figures(place)) };
  }));
  const ranked = rows.toSorted((a, b) => Number.isNaN(a.value) - Number.isNaN(b.value) || b.value - a.value);
  const named = async (some) => (await areasAt(level, some.map((row) => row.at))).map((each, at) => ({ ...some[at], area: each }));
  const list = grid(say("ranked"), [h("th", {}, say("area")), figureHeadings()], []);
  const more = await paged(list.querySelector("tbody"), ranked, 50, async (some) =>
    (await named(some)).map((row) => h("tr", {}, h("th", { scope: "row" }, areaLink(row.area)), figureCells(row))));
  const drawing = site.levels[level].hasShapes ? await choropleth(title, level, rows) : [
    h("p.quiet", {}, say("no_boundaries")), legend(["own", say("value")], ["pale", say("unreliable")], ["rule", say("interval")]),
    barChart(title, null, (await named(ranked.slice(0, MOST_RANKED))).map((row, at) => ({ value: row.value, low: row.low, high: row.high, label: `${at + 1}. ${row.area.label}`, unreliable: row.flags & UNRELIABLE })))];
  const all = level === area.level ? { a: area.address } : { all: `${site.levels[level].name}@${area.address}` };
  return page(h("div.card", {}, drawing), h("div.card", {}, h("h2", {}, say("ranked")), list, more,
    h("a", { href: link("table", { t: table.name, ...all }) }, say("in_table"))));
}

// A count as per cent of its table's total. The interval takes the worst of the two's ends, so it errs on the wide side.
function shareOf(part, whole) {
  if (!(whole.value > 0)) return { value: NaN, low: NaN, high: NaN, flags: TOO_SMALL };
  const perCent = (top, bottom, round) => Math.min(round((1000 * top) / bottom), 1000) / 10;
  return { value: perCent(part.value, whole.value, Math.round), low: perCent(part.low, whole.high, Math.floor),
    high: perCent(part.high, Math.max(whole.low, 1), Math.ceil), flags: part.flags | whole.flags };
}

// Each class has about as many areas. Its range is that of the values in it.
function classesOf(values) {
  const sorted = values.filter((value) => !Number.isNaN(value)).sort((a, b) => a - b);
  const tops = sorted.length ? [...new Set(CLASSES.map((_, at) => sorted[Math.ceil(((at + 1) * sorted.length) / CLASSES.length) - 1]))] : [];
  return tops.map((high, at) => ({ low: sorted.find((value) => !(value <= tops[at - 1])), high, colour: CLASSES[Math.round((at * (CLASSES.length - 1)) / (tops.length - 1 || 1))] }));
}

async function choropleth(title, level, rows) {
  const shapes = await Promise.all(rows.map((row) => recordOf("shapes", level, row.at))), classes = classesOf(rows.map((row) => row.value));
  const drawn = count(rows.length).filter((at) => shapes[at].path), edge = (side, most) => drawn.reduce((found, at) => most(found, shapes[at].box[side]), shapes[drawn[0]]?.box[side] ?? 0);
  const colourOf = ({ value }) => classes.find((each) => value <= each.high)?.colour ?? NO_VALUE;
  const stripes = h("pattern", { id: "stripes", width: 5, height: 5, patternUnits: "userSpaceOnUse" }, h("rect", { width: 1.2, height: 5, fill: "#fff" }), h("rect", { x: 1.2, width: 0.8, height: 5, fill: INK }));
  const outline = h("path.pointed"), readout = h("p.readout", {}, say("map_help"));
  const svg = h("svg.map", { role: "img", tabindex: 0, "aria-label": say("map_of", { title }) }, stripes,
    h(rows.length > FIRST_MAPPED ? "g.fine" : "g", {}, drawn.map((at) => h("path", { d: shapes[at].path, fill: colourOf(rows[at]), "data-at": at }))),
    h("path.striped", { d: drawn.filter((at) => rows[at].flags & UNRELIABLE).map((at) => shapes[at].path).join("") }), outline);
  const pointed = (event) => rows[event.target.dataset.at];
  svg.addEventListener("pointerover", async (event) => {
    const row = pointed(event), area = row && (await areaAt(level, row.at));
    if (!area) return;
    outline.setAttribute("d", event.target.getAttribute("d"));
    readout.replaceChildren(h("b", {}, area.label), " ", figureView(row, "span"));
  });
  const zoom = movable(svg, [edge(0, Math.min), edge(1, Math.min), edge(2, Math.max), edge(3, Math.max)], stripes,
    async (event) => pointed(event) && (location.hash = link("area", { a: (await areaAt(level, pointed(event).at)).address })));
  const swatch = (colour, text) => h("li", {}, h("i", { style: `background:${colour}` }), text);
  return [readout,
    h("div.frame", {}, svg, h("div.zoom", {}, [["zoom_in", "+", 0.5], ["zoom_out", "−", 2]].map(([name, sign, factor]) => h("button", { "aria-label": say(name), onclick: () => zoom(factor) }, sign)))),
    h("ul.legend", {}, classes.map((each) => swatch(each.colour, each.low === each.high ? number(each.low) : intervalOf(each))),
      rows.some((row) => row.flags & UNRELIABLE) && h("li", {}, h("i.stripes"), say("unreliable")),
      rows.some((row) => Number.isNaN(row.value)) && swatch(NO_VALUE, say("no_value")))];
}

// Lets a map be dragged, or moved by the arrow keys. Returns the function that zooms it.
function movable(svg, [left, top, right, bottom], stripes, open) {
  let x = (left + right) / 2, y = (top + bottom) / 2, scale = 1, dragged = 0;
  const [width, height] = [right - left, bottom - top].map((side) => 1.04 * side + 1);
  const perPixel = () => scale * Math.max(width / (svg.clientWidth || 700), height / (svg.clientHeight || 600));
  const move = (across, down, factor = 1) => {
    [x, y, scale] = [x + across * perPixel(), y + down * perPixel(), Math.min(scale * factor, 1)];
    if (scale === 1) [x, y] = [(left + right) / 2, (top + bottom) / 2];
    svg.setAttribute("viewBox", [x - (scale * width) / 2, y - (scale * height) / 2, scale * width, scale * height].join(" "));
    svg.style.touchAction = scale < 1 ? "none" : "auto";
    stripes.setAttribute("patternTransform", `rotate(45) scale(${perPixel()})`);
  };
  new ResizeObserver(() => move(0, 0)).observe(svg);
  svg.addEventListener("pointerdown", () => (dragged = 0));
  svg.addEventListener("pointermove", (event) => {
    if (event.buttons) (dragged += Math.hypot(event.movementX, event.movementY)), move(-event.movementX, -event.movementY);
  });
  svg.addEventListener("click", (event) => dragged < 5 && open(event));
  svg.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [-60, 0], ArrowRight: [60, 0], ArrowUp: [0, -60], ArrowDown: [0, 60], "+": [0, 0, 0.5], "-": [0, 0, 2] }[event.key];
    if (step) (event.preventDefault(), move(...step));
  });
  return (factor) => move(0, 0, factor);
}
