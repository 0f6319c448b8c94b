// Splitting a category with no server: repeated two-way normalised cuts (Shi and Malik, 2000) of its images' nearest
// neighbours. `distcat review` asks the run, which has all the edges and their weights.

const ITERATIONS = 200;
const BACKGROUND = 0.5; // Each image's weight to all the others together, so that a few loose ones make no part.

// For each member, the places of those that it is linked with, in either direction.
function linksAmong(members, nearest) {
  const width = nearest.length / images.row.length, placeOf = new Map(members.map((image, at) => [image, at]));
  const links = members.map(() => []);
  members.forEach((image, at) => {
    for (const other of nearest.subarray(image * width, (image + 1) * width)) {
      if (!placeOf.has(other)) continue;
      links[at].push(placeOf.get(other));
      links[placeOf.get(other)].push(at);
    }
  });
  return links;
}

// The second eigenvector of the lazy random walk, by power iteration.
function fiedlerVector(links, degrees, volume) {
  let values = Float64Array.from(links, (_, at) => Math.sin(at * at));
  for (let round = 0; round < ITERATIONS; round++) {
    const mean = values.reduce((sum, value, at) => sum + value * degrees[at], 0) / volume;
    const scale = values.reduce((most, value) => Math.max(most, Math.abs(value - mean)), 1e-300), last = values;
    values = last.map((value, at) => {
      let around = 0;
      for (const other of links[at]) around += last[other] - mean;
      return (value - mean + around / degrees[at]) / scale;
    });
  }
  return values;
}

// The best cut along that vector.
function bisect(members, nearest) {
  const links = linksAmong(members, nearest), degrees = links.map((own) => own.length + BACKGROUND);
  const volume = degrees.reduce((a, b) => a + b), values = fiedlerVector(links, degrees, volume);
  const order = [...members.keys()].sort((a, b) => values[a] - values[b]), isInside = new Uint8Array(members.length);
  let severed = 0, inside = 0, best = { cost: Infinity, size: 0 };
  order.slice(0, -1).forEach((member, at) => {
    for (const other of links[member]) severed += isInside[other] ? -1 : 1;
    isInside[member] = 1;
    inside += degrees[member];
    const cut = severed + BACKGROUND * (at + 1) * (1 - (at + 1) / members.length);
    const cost = cut / inside + cut / (volume - inside);
    if (cost < best.cost) best = { cost, size: at + 1 };
  });
  const sorted = order.map((at) => members[at]);
  return { members, cost: best.cost, halves: [sorted.slice(0, best.size), sorted.slice(best.size)] };
}

// The largest part first.
function splitByNeighbours(members, nearest, count) {
  const parts = [bisect(members.toSorted((a, b) => a - b), nearest)];
  while (parts.length < count) {
    parts.sort((a, b) => a.cost - b.cost);
    parts.push(...parts.shift().halves.map((half) => bisect(half, nearest)));
  }
  return parts.map((part) => part.members).sort((a, b) => b.length - a.length);
}
