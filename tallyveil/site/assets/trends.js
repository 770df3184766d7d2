// One value of one area, over the periods.

async function trendsView(settings) {
  const area = await areaNamed(settings.get("a")), suits = (table) => table.hasTrend && table.levels.includes(area.level);
  const finder = searchBox("find", `${say("area")}: ${area.label}`, (found) => change({ a: found.address }));
  if (!site.tables.some(suits)) return [h("h1", {}, area.label), finder, h("p.notice", {}, say("no_trend"))];
  const named = site.tables.find((table) => table.name === settings.get("t") && suits(table));
  const table = await tableNamed(named?.name, suits), { place, controls, title } = categoryChoices(table, settings);
  const links = await recordOf("links", area.level, area.at);
  const placeIn = (period) => (period === site.periods.length - 1 ? area.at : links[`in${period}`]);
  const periods = count(site.periods.length).filter((period) => placeIn(period) !== null && table.reach[period]?.includes(area.level));
  const rows = await Promise.all(periods.map(async (period) => {
    const stated = table.changes.includes(period) && periods.includes(period - 1) && (await rowOf(`changes/${period}/${table.number}/${area.level}`, placeIn(period), table.step, table.width));
    return { label: site.periods[period], ...(await figuresOf(table, area.level, placeIn(period), period))(place), stated: stated ? stated.map((ends) => ends[place]) : [NaN, NaN] };
  }));
  rows.slice(1).forEach((row, at) => Object.assign(row, changeOf(rows[at], row)));
  const signed = (value) => (value > 0 ? "+" : "") + number(value);
  const body = rows.map((row) => h("tr", {}, h("th", { scope: "row" }, row.label), figureView(row),
    h("td.figure", {}, row.ends && [h("b", {}, signed(row.change)), h("small", {}, intervalOf({ low: row.ends[0], high: row.ends[1] }, signed))]),
    h(row.beyond ? "td.beyond" : "td", {}, row.ends && say(Number.isNaN(row.ends[0] + row.ends[1]) ? "not_assessed" : row.beyond ? "beyond" : "within_margin"))));
  return [h("h1", {}, area.label), h("div.sided", {}, h("div.panel", {}, finder, tableChoice(table, suits), controls, areaLink(area)),
    h("div.card", {}, h("h2", {}, title), legend(["own", say("value")], ["pale", say("interval")], ["dot", `${say("change")}: ${say("beyond")}`]),
      trendChart(title, rows.map(({ label, value, low, high, beyond }) => ({ label, value, low, high, beyond }))),
      grid(title, [h("th", {}, say("period")), h("th.number", {}, say("value")), h("th.number", {}, say("change")), h("th", {}, say("note"))], body),
      h("p.quiet", {}, say("trend_help"), " ", say("key"))))];
}

// Where the release states no interval for a change, the two errors are taken as independent. That errs on the safe side.
function changeOf(before, now) {
  const change = now.value - before.value, parts = [now.value, now.low, now.high, before.value].every(Number.isInteger) ? 1 : 100;
  const below = Math.hypot(now.value - now.low, before.high - before.value), above = Math.hypot(now.high - now.value, before.value - before.low);
  const ends = Number.isNaN(now.stated[0])
    ? [Math.floor(parts * (change - below)) / parts, Math.ceil(parts * (change + above)) / parts]
    : now.stated;
  return { change, ends, beyond: ends[0] > 0 || ends[1] < 0 };
}
