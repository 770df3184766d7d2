// Finding an area by its name or id, in the sorted index that `directory.py` wrote.

const MOST_FOUND = 12;

// The same as `key_of` there.
const fold = (text) => [...[...text.normalize("NFKD").toLowerCase()].map((letter) => site.plain[letter] ?? letter).join("")
  .replace(/\p{M}/gu, "").replace(/[^\p{L}\p{N}]+/gu, " ").trim()].slice(0, site.longestKey).join("");

// The entries whose keys start with this one, in order.
async function* entriesFrom(key) {
  for (let file = Math.max(site.index.findLastIndex((first) => first < key), 0); file < site.index.length; file++) {
    const entries = await load(`index/${file}`);
    for (const [at, own] of entries.key.entries()) {
      if (own.startsWith(key)) yield { key: own, level: entries.level[at], at: entries.at[at] };
      else if (own > key) return;
    }
  }
}

async function areaNamed(address) {
  if (!address) return areaAt(0, 0);
  const [, name, id = ""] = address.match(/^(.*?):(.*)$/s) ?? [], key = fold(id);
  for await (const entry of entriesFrom(key)) {
    if (entry.key !== key) break;
    const area = site.levels[entry.level].name === name && (await areaAt(entry.level, entry.at));
    if (area?.id === id) return area;
  }
  throw new Refusal(say("not_found"));
}

async function areasLike(text) {
  const found = new Map(), key = fold(text);
  for await (const { level, at } of key ? entriesFrom(key) : []) {
    if (found.set(`${level} ${at}`, [level, at]).size > MOST_FOUND) break;
  }
  return Promise.all([...found.values()].map(([level, at]) => areaAt(level, at)));
}

async function describe(area) {
  const parent = await parentOf(area), level = levelName(area.level);
  return [parent?.level ? say("within", { level, parent: parent.label }) : level, area.name && area.id].filter(Boolean).join(" · ");
}

// A box that lists matching areas as one types. The arrow keys go through them, and Enter takes the first.
function searchBox(id, label, choose) {
  const list = h("ul.matches"), status = h("p.status", { role: "status" });
  let latest = Promise.resolve();
  const search = async () => {
    const text = input.value, areas = await areasLike(text), shown = areas.slice(0, MOST_FOUND);
    const notes = await Promise.all(shown.map(describe));
    if (text !== input.value) return;
    list.replaceChildren(...shown.map((area, at) =>
      h("li", {}, h("button", { type: "button", onclick: () => choose(area) }, h("b", {}, area.label), " ", h("small", {}, notes[at])))));
    status.textContent = text.trim() ? say(areas.length > MOST_FOUND ? "found_more" : "found", { count: shown.length }) : "";
  };
  const oninput = () => (latest = search().catch((error) => (status.textContent = error.message)));
  const input = h("input", { id, type: "search", autocomplete: "off", placeholder: label !== say("search") && say("search"), oninput });
  const onkeydown = async (event) => {
    const stops = [input, ...list.querySelectorAll("button")], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) (event.preventDefault(), stops[stops.indexOf(event.target) + step]?.focus());
    if (event.key === "Escape") (list.replaceChildren(), input.focus());
    if (event.key === "Enter" && event.target === input) (await latest, list.querySelector("button")?.click());
  };
  return h("div.search", { onkeydown }, h("label.field", {}, h("span", {}, label), input), list, status);
}
