// Charts, as Vega-Lite specifications. Labels enter them only as data.

const BLUE = "#1f6396", GOLD = "#d98a1f", INK = "#16222e", PALE = "#a9c6dc", LONGEST_LABEL = 22;
const THEME = {
  font: "system-ui, sans-serif", background: null, view: { stroke: null },
  axis: { labelFontSize: 12, titleFontSize: 12, titleFontWeight: 400, labelColor: "#44525f", titleColor: "#44525f", gridColor: "#e6ebef", domain: false, ticks: false, labelPadding: 6, labelLimit: 150 },
};

// The chart is drawn once the library has arrived and its holder is on the page.
function chart(title, height, specification) {
  const holder = h("div.chart", { style: `min-height:${height}px`, "aria-hidden": "true" });
  const whole = { width: "container", height, autosize: { type: "fit", contains: "padding" }, config: THEME, ...specification };
  const library = load("charts", async (text) => new Function(await unpacked(text).text())());
  const watcher = new ResizeObserver(async () => {
    if (!holder.clientWidth) return;
    watcher.disconnect();
    await library;
    await vegaEmbed(holder, whole, { renderer: "svg", actions: false, logLevel: 1, tooltip: false });
  });
  watcher.observe(holder);
  return h("div", { role: "img", "aria-label": say("chart_of", { title }) }, holder);
}

// `entries` are pairs of a kind of swatch and its label.
const legend = (...entries) => h("ul.legend", {}, entries.filter(Boolean).map(([kind, label]) => h("li", {}, h(`i.${kind}`), label)));

const along = (field, title, more = {}) => ({ field, type: "quantitative", title, axis: { tickCount: 5 }, ...more });
const down = (more = {}) => ({ field: "label", type: "nominal", sort: null, title: null, ...more });
const faded = { condition: { test: "datum.unreliable", value: PALE }, value: BLUE };

// Each row has a `label` and a `value`, and perhaps the ends `low` and `high`, and the parent's value `beside` it.
// Long labels stand above their bars. An invisible ending keeps equal labels apart.
function barChart(title, unit, rows) {
  const isLong = rows.some((row) => row.label.length > LONGEST_LABEL), yOffset = isLong ? 8 : 0;
  const values = rows.map((row, at) => ({ ...row, label: row.label + "\u200b".repeat(rows.slice(0, at).filter((each) => each.label === row.label).length) }));
  const label = { mark: { type: "text", align: "left", dy: -8, dx: 2, fontSize: 12, color: INK, limit: { expr: "width" } }, encoding: { x: { value: 0 }, text: { field: "label" } } };
  return chart(title, (isLong ? 36 : 24) * rows.length + 45, {
    data: { values }, encoding: { y: down(isLong ? { axis: null } : {}) },
    layer: [
      { mark: { type: "bar", cornerRadiusEnd: 2, height: 14, yOffset }, encoding: { x: along("value", unit), color: faded } },
      { mark: { type: "rule", color: INK, yOffset }, encoding: { x: along("low", unit), x2: { field: "high" } } },
      { mark: { type: "tick", color: GOLD, thickness: 3, size: 18, opacity: 1, yOffset }, encoding: { x: along("beside", unit) } },
      ...(isLong ? [label] : []),
    ],
  });
}

// Each row also has a `side`, 0 or 1, and its `rank` along the scale.
function pyramid(title, unit, rows) {
  const values = rows.map((row) => ({ ...row, value: row.side ? row.value : -row.value, beside: row.side ? row.beside : -row.beside }));
  const reach = Math.max(...rows.flatMap((row) => [row.value, row.beside]).filter(Number.isFinite));
  const x = (field) => along(field, unit, { stack: null, scale: { domain: [-reach, reach] }, axis: { tickCount: 6, labelExpr: "abs(datum.value)" } });
  const y = down({ sort: { field: "rank", op: "min", order: "descending" }, axis: { labelOverlap: "parity", labelSeparation: 4 }, scale: { paddingInner: rows.length > 80 ? 0 : 0.12 } });
  return chart(title, Math.min(13 * rows.length + 45, 420), {
    data: { values }, encoding: { y },
    layer: [
      { mark: "bar", encoding: { x: x("value"), color: { condition: { test: "datum.side", value: "#4fa39a" }, value: BLUE } } },
      { mark: { type: "line", color: GOLD, interpolate: "linear", strokeWidth: 2 }, encoding: { x: x("beside"), detail: { field: "side" }, order: { field: "rank" } } },
    ],
  });
}

const trendChart = (title, rows) => chart(title, 320, {
  data: { values: rows }, encoding: { x: { field: "label", type: "ordinal", sort: null, title: null, axis: { labelAngle: 0, labelOverlap: "parity", labelSeparation: 8 } } },
  layer: [
    { mark: { type: "area", color: PALE, opacity: 0.55 }, encoding: { y: along("low", null, { scale: { zero: false } }), y2: { field: "high" } } },
    { mark: { type: "line", color: BLUE, strokeWidth: 2.5 }, encoding: { y: along("value", null) } },
    { mark: { type: "point", filled: true, size: 90, opacity: 1, stroke: BLUE }, encoding: { y: along("value", null), fill: { condition: { test: "datum.beyond", value: GOLD }, value: "white" } } },
  ],
});
