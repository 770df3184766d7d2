// The counts of an area of one's own, with the intervals that `tallyveil query` gives.
// `margins/sums.py` and `margins/ends.py` explain the method and its constants, and a test holds the two together.

const Z = 1.645, SLACK = 0.12, LARGEST_CLUMP = 6, LEAST_KEPT = 1e-3;

async function ownFigures(table, name, areas) {
  const parts = await Promise.all(areas.map((area) => figuresOf(table, area.level, area.at)));
  const whole = await joined(table, name, areas);
  return (place) => {
    const value = parts.reduce((sum, part) => sum + part(place).value, 0);
    if (!site.hasErrors || Number.isNaN(value)) return { value, low: NaN, high: NaN, flags: UNASSESSED };
    const [low, most] = endsOf(value, whole.bias[place], whole.variance[place]), high = Math.max(Math.min(most, whole.capacity[place]), value);
    return { value, low, high, flags: Math.max(high - value, value - low) / Z > site.unreliable * value ? UNRELIABLE : 0 };
  };
}

// Joins the areas' pieces of the spine, family by family, until one is left.
async function joined(table, name, areas) {
  const none = new Float64Array(table.width), links = await Promise.all(areas.map((area) => recordOf("links", area.level, area.at)));
  const given = areas.flatMap((area, at) => inRuns(links[at].nodes).map((node) => [site.levels[area.level].depth, node]));
  const row = (kind, depth, node) => (site.hasErrors ? rowOf(`${kind}/${table.number}/${depth}`, node, table.step, table.width) : [none, none, none]);
  const spine = async (depth, node) => (await rowOf(`spine/${depth}`, node, site.nodesPerFile, 1)).map((array) => array[0]);
  const entire = async (depth, node) => {
    const [bias, variance, capacity] = await row("errors", depth, node);
    return { isWhole: true, bias, variance, capacity, shared: variance, own: variance };
  };
  let pieces = new Map();
  for (let depth = given.reduce((most, [own]) => Math.max(most, own), -1); depth >= 0; depth--) {
    for (const [, node] of given.filter(([own]) => own === depth)) {
      if (pieces.has(node)) throw new Refusal(say("own_overlaps", { area: name }));
      pieces.set(node, entire(depth, node));
    }
    if (pieces.size === 1 && given.every(([own]) => own >= depth)) return pieces.values().next().value;
    const families = new Map();
    for (const [node, piece] of pieces) {
      const [parent] = await spine(depth, node);
      families.set(parent, [...(families.get(parent) ?? []), await piece]);
    }
    pieces = new Map([...families].map(([parent, members]) => [parent, (async () => {
      const [whole, [, children]] = await Promise.all([entire(depth - 1, parent), spine(depth - 1, parent)]);
      const isAll = members.length === children && members.every((piece) => piece.isWhole);
      return isAll ? whole : { ...join(members, ...(await row("families", depth - 1, parent))), own: whole.own };
    })()]));
  }
  return { bias: none, variance: none, capacity: none };
}

// A piece has the covariance `shared` with its area of the spine, whose variance is `own`.
function join(pieces, k, total, gap) {
  const [bias, variance, shared, capacity] = count(4).map(() => new Float64Array(k.length));
  for (let at = 0; at < k.length; at++) {
    const sum = (term) => pieces.reduce((found, piece) => found + term(piece), 0);
    const apart = sum((piece) => piece.variance[at]), together = sum((piece) => piece.shared[at]);
    bias[at] = sum((piece) => piece.bias[at]) + (together / Math.max(total[at], 1e-30)) * gap[at];
    variance[at] = Math.max(apart + k[at] * (together ** 2 - sum((piece) => piece.shared[at] ** 2)), LEAST_KEPT * apart);
    shared[at] = together + k[at] * (total[at] * together - sum((piece) => piece.shared[at] * piece.own[at]));
    capacity[at] = sum((piece) => piece.capacity[at]);
  }
  return { bias, variance, shared, capacity };
}

function endsOf(value, bias, spread) {
  const mean = Math.max(value - bias, spread / (LARGEST_CLUMP + 2 * Math.sqrt(spread)));
  let [low, high] = [Math.round(mean), Math.round(mean)];
  if (spread > 0) {
    const variance = Math.max(spread, mean * (1 - mean)), excess = variance / mean - 1;
    const inhabited = mean * mean < 25 * variance ? -Math.expm1(-mean * (Math.abs(excess) > 1e-9 ? Math.log1p(excess) / excess : 1)) : 1;
    const centre = mean / inhabited, reach = Z * Math.sqrt(Math.max(variance / inhabited - centre ** 2 * (1 - inhabited), 0)) + SLACK;
    low = Math.min(inhabited >= 0.95 ? Math.max(Math.ceil(centre - reach), 0) : 0, Math.round(centre));
    high = Math.max(Math.floor(centre + reach), Math.round(centre));
  }
  return [Math.min(low, value), Math.max(high, value)];
}
