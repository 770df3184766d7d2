// The site's files, which `packing.py` wrote. Each is loaded once.
"use strict";

// The service puts a key after this script's address, which the data need too.
const QUERY = new URL(document.currentScript.src).search;
let site;
const files = new Map(), waiting = new Map();

// An error whose text is meant for the reader.
class Refusal extends Error {}

function loaded(name, value) {
  waiting.get(name)(value);
}

function load(name, open = (value) => value) {
  if (!files.has(name)) {
    const script = Object.assign(document.createElement("script"), { src: `data/${name}.js${QUERY}` });
    files.set(name, new Promise((resolve, reject) => {
      waiting.set(name, resolve);
      script.onload = () => script.remove();
      script.onerror = () => (files.delete(name), reject(new Refusal(site?.texts.not_loaded)));
      document.head.append(script);
    }).then(open));
  }
  return files.get(name);
}

function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const asArrays = (arrays) =>
  Promise.all(arrays.map(async ([type, text]) => new window[`${type}Array`](await unpacked(text).arrayBuffer())));

// One area's row of each array in a series of files.
async function rowOf(name, at, step, width) {
  const arrays = await load(`${name}-${Math.floor(at / step)}`, asArrays), first = (at % step) * width;
  return arrays.map((array) => array.subarray(first, first + width));
}

async function recordOf(folder, level, at) {
  const columns = await load(`${folder}/${level}-${Math.floor(at / site.areasPerFile)}`);
  return Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[at % site.areasPerFile]]));
}

const count = (length, first = 0) => Array.from({ length }, (_, at) => first + at);
const inRuns = (ends) => count(ends.length / 2).flatMap((at) => count(ends[2 * at + 1] - ends[2 * at], ends[2 * at]));

// An area is the one at the place `at` of a `level`. Its `address` outlasts that place.
async function areaAt(level, at) {
  const area = await recordOf("areas", level, at);
  const label = area.name ?? (level ? area.id : site.texts.everywhere);
  return { ...area, level, at, label, address: `${site.levels[level].name}:${area.id}` };
}

const areasAt = (level, places) => Promise.all(places.map((at) => areaAt(level, at)));
const parentOf = (area) => (area.level ? areaAt(site.levels[area.level].above, area.parent) : null);
const levelBelow = (level) => site.levels.findIndex((each) => each.isNested && each.above === level);

// The levels that an area is made of. The root has the other kinds of area too.
const levelsIn = (area) => count(site.levels.length).filter((level) =>
  level > area.level && (!area.level || (site.levels[level].isNested && site.levels[area.level].isNested)));

async function placesIn(area, level) {
  if (!area.level) return count(site.levels[level].count);
  let places = [area.at];
  for (let here = area.level; here !== level; here = levelBelow(here)) {
    places = (await areasAt(here, places)).flatMap((each) => inRuns(each.children));
  }
  return places;
}

async function tableAt(number) {
  if (!site.tables[number]) throw new Refusal(site.texts.not_found);
  return { ...site.tables[number], ...(await load(`tables/${number}`)), number };
}

// The named table, or else the first that suits.
const tableNamed = (name, suits = () => true) =>
  tableAt(site.tables.findIndex((table) => (name ? table.name === name : suits(table))));

// The place in a table's row of one category of each dimension.
const placeOf = (table, chosen) => table.dimensions.reduce((place, each, at) => place * each.codes.length + chosen[at], 0);

const crossOf = (choices) => choices.reduce((rows, own) => rows.flatMap((row) => own.map((at) => [...row, at])), [[]]);

// A function from a place in the row to its figure. What is unknown is NaN.
async function figuresOf(table, level, at, period = site.periods.length - 1) {
  const [values, low, high, flags] = await rowOf(`values/${period}/${table.number}/${level}`, at, table.step, table.width);
  return (place) => ({ value: values[place], low: low[place], high: high[place], flags: flags[place] });
}

async function headlineOf(table, { level, at }) {
  if (!table.isEverybody) return (await figuresOf(table, level, at))(0);
  const [[value], [low], [high], [flags]] = await rowOf(`totals/${site.periods.length - 1}/${table.number}/${level}`, at, site.nodesPerFile, 1);
  return { value, low, high, flags };
}
