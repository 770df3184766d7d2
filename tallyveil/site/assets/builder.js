// Build a table. The address has its areas as `a`, whole levels as `all`, areas of one's own as `own`, and categories.

const MOST_VALUES = 2000000, ROWS_SHOWN = 200;

async function tableView(settings) {
  const table = await tableNamed(settings.get("t")), notices = [];
  const single = await Promise.all(settings.getAll("a").map(areaNamed)), sets = await Promise.all(settings.getAll("all").map(everyIn));
  const owns = await Promise.all(settings.getAll("own").map(async (text) => {
    const [name, ...addresses] = text.split("\n");
    return { name, areas: await Promise.all(addresses.map(areaNamed)) };
  }));
  const reached = (level) => table.levels.includes(level);
  const lacking = [...single, ...sets, ...owns.flatMap((own) => own.areas)].filter((each) => !reached(each.level));
  if (lacking.length) notices.push(say("left_out", { areas: lacking.slice(0, 10).map((each) => each.label).join(", ") }));
  if (owns.length && table.measure !== "count") notices.push(say("own_counts_only"));
  else if (owns.length && !site.hasErrors) notices.push(say("own_no_margins"));
  // Each source opens to an area and its figures, only once it is shown or downloaded.
  const listed = (level, at) => async () => ({ ...(await areaAt(level, at)), figures: await figuresOf(table, level, at) });
  const sources = [...single.filter((area) => reached(area.level)).map((area) => listed(area.level, area.at)),
    ...sets.filter((set) => reached(set.level)).flatMap((set) => set.places.map((at) => listed(set.level, at)))];
  for (const { name, areas } of owns.toReversed().filter((own) => table.measure === "count" && own.areas.every((area) => reached(area.level)))) {
    await ownFigures(table, name, areas).then((figures) => sources.unshift(async () => ({ id: "", name, label: name, figures })),
      (error) => notices.push(error.message));
  }
  const kept = table.dimensions.map((each, at) => {
    const codes = new Set(settings.getAll(`d${at}`)), places = count(each.codes.length).filter((place) => codes.has(each.codes[place]));
    return places.length ? places : count(each.codes.length);
  });
  const panel = h("div.panel", {}, h("h2", {}, say("step_table")), tableChoice(table),
    h("h2", {}, say("step_areas")), await areaControls(table, settings, single, sets, owns),
    table.width > 1 && [h("h2", {}, say("step_categories")), table.dimensions.map((each, at) => categoryControls(table, each, at, kept[at]))]);
  return [h("h1", {}, say("build")), h("div.sided", {}, panel, h("div.card", {}, h("h2", {}, table.title),
    notices.map((text) => h("p.notice", {}, text)), await resultOf(table, sources, crossOf(kept)), table.notes.map((text) => h("p.quiet", {}, text))))];
}

async function everyIn(text) {
  const [, name, address] = text.match(/^(.*?)@(.*)$/s) ?? [], area = await areaNamed(address);
  const level = levelsIn(area).find((at) => site.levels[at].name === name);
  if (!level) throw new Refusal(say("not_found"));
  return { level, places: await placesIn(area, level), label: say("every", { level: levelName(level).toLowerCase(), area: area.label }) };
}

async function areaControls(table, settings, single, sets, owns) {
  const add = (key, value) => change({ [key]: [...new Set([...settings.getAll(key), value])] });
  const chips = (key, labels) => labels.map((label, at) => h("li", {}, label,
    h("button", { "aria-label": say("remove", { area: label }), onclick: () => change({ [key]: settings.getAll(key).toSpliced(at, 1) }) }, "×")));
  const last = single.at(-1) ?? (await areaAt(0, 0)), name = h("input", { id: "own", value: say("own_area") });
  const combine = () => change({ a: null, own: [...settings.getAll("own"), [name.value, ...single.map((area) => area.address)].join("\n")] });
  return [searchBox("add", say("add_area"), (area) => add("a", area.address)),
    h("ul.chips", {}, chips("own", owns.map((own) => `${own.name} (${own.areas.length})`)), chips("a", single.map((area) => area.label)), chips("all", sets.map((set) => set.label))),
    levelsIn(last).filter((level) => table.levels.includes(level)).map((level) =>
      h("button.quiet", { onclick: () => add("all", `${site.levels[level].name}@${last.address}`) }, say("add_all", { level: levelName(level).toLowerCase(), area: last.label }))),
    single.length > 1 && [h("label.field", {}, h("span", {}, say("own_name")), name), h("button.button", { onclick: combine }, say("combine"))]];
}

function categoryControls(table, dimension, at, places) {
  const keep = (some) => change({ [`d${at}`]: some.length < dimension.codes.length ? some.map((place) => dimension.codes[place]) : null }), kept = new Set(places);
  return h("fieldset", {}, h("legend", {}, table.isListed ? say("figures") : inWords(dimension.name)),
    h("button.quiet", { id: `all${at}`, onclick: () => keep([]) }, say("all_categories")),
    (dimension.total || table.isListed) && h("button.quiet", { id: `fold${at}`, onclick: () => keep([0]) }, say("fold")),
    h("div.options", { id: `options${at}` }, dimension.labels.map((label, place) => h("label", {}, h("input", {
      id: `d${at}-${place}`, type: "checkbox", checked: kept.has(place), disabled: kept.has(place) && kept.size === 1,
      onchange: () => keep(kept.has(place) ? places.filter((each) => each !== place) : [...places, place].sort((a, b) => a - b)),
    }), label))));
}

async function resultOf(table, sources, lines) {
  const total = sources.length * lines.length, shown = table.dimensions.map((each, at) => [each, at]).filter(() => table.width > 1);
  if (!total || total > MOST_VALUES) return h("p.notice", {}, total ? say("too_large", { count: number(total), most: number(MOST_VALUES) }) : say("no_areas"));
  const rowsOf = async (some) => (await Promise.all(some.map((open) => open()))).flatMap((area) => lines.map((line) => ({ area, line, figure: area.figures(placeOf(table, line)) })));
  const rows = (await rowsOf(sources.slice(0, Math.ceil(ROWS_SHOWN / lines.length)))).slice(0, ROWS_SHOWN), status = h("span", { role: "status" });
  const save = () => rowsOf(sources).then((all) => download(table, all), (error) => (status.textContent = error.message));
  return [h("p.actions", {}, h("button.button.main", { onclick: save }, say("download")), status),
    grid(say("result"), [h("th", {}, say("area")), shown.map(([each]) => h("th", {}, table.isListed ? say("figures") : inWords(each.name))), figureHeadings()],
      rows.map(({ area, line, figure }) => h("tr", {}, h("td", {}, area.label), shown.map(([each, at]) => h("td", {}, each.labels[line[at]])), figureCells(figure)))),
    total > rows.length && h("p.quiet", {}, say("cut_short", { shown: rows.length, count: number(total) }))];
}

// As in `published/delimited.py`, no text can run as a formula.
function download(table, rows) {
  const text = (value) => `"${value.replace(/(^|[;\t\r\n])([\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])/g, "$1'$2").replaceAll('"', '""')}"`;
  const plain = (value) => (Number.isNaN(value) ? "" : String(value)), marks = site.warning ? [site.warning] : [];
  const header = ["level", "geoid", "name", ...table.dimensions.flatMap((each) => [each.name, `${each.name}_label`]), "value", "low", "high", "flag", ...marks.map(() => "warning")];
  const body = rows.map(({ area, line, figure }) => [
    ...[site.levels[area.level]?.name ?? "", area.id, area.name ?? "", ...table.dimensions.flatMap((each, at) => [each.codes[line[at]], each.labels[line[at]]])].map(text),
    ...[figure.value, figure.low, figure.high].map(plain), ...[flagWords(figure, plain), ...marks].map(text)].join(","));
  const href = URL.createObjectURL(new Blob(["\ufeff", [header.join(","), ...body, ""].join("\r\n")], { type: "text/csv" }));
  h("a", { href, download: `${table.name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
