// The map: categories placed so that distance on the page follows distance through their strongest links.

const MAPPED = 150;
const DRAWN_LINKS = 3;
const SPACING = 112; // between two centres, at the least

// All shortest paths. Categories with no path between them lie a little beyond the farthest that have one.
function pathLengths(count, links) {
  const lengths = Array.from({ length: count }, (_, one) => new Float64Array(count).fill(Infinity).fill(0, one, one + 1));
  for (const { one, other, share } of links) lengths[one][other] = lengths[other][one] = Math.min(1 - Math.log(share) / 2, 3);
  for (let via = 0; via < count; via++) {
    for (const from of lengths) {
      for (let to = 0; to < count; to++) from[to] = Math.min(from[to], from[via] + lengths[via][to]);
    }
  }
  const farthest = Math.max(1, ...lengths.map((from) => Math.max(...from.filter(Number.isFinite))));
  return lengths.map((from) => from.map((length) => Math.min(length, farthest + 0.5)));
}

// Stress minimisation pair by pair, with a shrinking step. The last rounds only push apart what overlaps.
function layOut(lengths) {
  const points = lengths.map((_, at) => ({ x: Math.sqrt(at) * Math.cos(at * 2.4), y: Math.sqrt(at) * Math.sin(at * 2.4) }));
  const mean = lengths.reduce((sum, from) => sum + from.reduce((a, b) => a + b), 0) / points.length ** 2;
  const unit = SPACING * 0.8 * Math.sqrt(points.length) / (mean || 1);
  for (let round = 0; round < 110; round++) {
    const step = 60 * 0.9 ** round;
    points.forEach((a, one) => points.slice(0, one).forEach((b, other) => {
      const length = lengths[one][other], apart = Math.hypot(a.x - b.x, a.y - b.y) || 1;
      const gap = round < 80 ? (Math.max(length * unit, SPACING) - apart) * Math.min(step / length ** 2, 1) : Math.max(SPACING - apart, 0);
      const x = (a.x - b.x) / apart * gap / 2, y = (a.y - b.y) / apart * gap / 2;
      a.x += x; a.y += y; b.x -= x; b.y -= y;
    }));
  }
  // Turned so that the longer axis lies across the page.
  const average = (value) => points.reduce((sum, point) => sum + value(point), 0) / points.length;
  const x0 = average(({ x }) => x), y0 = average(({ y }) => y);
  const turn = Math.atan2(2 * average(({ x, y }) => (x - x0) * (y - y0)), average(({ x, y }) => (x - x0) ** 2 - (y - y0) ** 2)) / 2;
  return points.map(({ x, y }) => ({ x: x * Math.cos(turn) + y * Math.sin(turn), y: y * Math.cos(turn) - x * Math.sin(turn) }));
}

function mapView() {
  const shown = categories.shown.slice(0, MAPPED);
  const links = shown.flatMap((category, one) => nearest(category)
    .map(([near, strength], rank) => ({ one, other: shown.indexOf(near), strength, rank }))
    .filter(({ other, strength }) => other >= 0 && strength > 0));
  const strongest = Math.max(...links.map(({ strength }) => strength));
  for (const link of links) link.share = link.strength / strongest;
  const points = layOut(pathLengths(shown.length, links));
  const drawn = links.filter(({ rank }) => rank < DRAWN_LINKS);
  const lines = drawn.map(({ one, other, share }) => svg("line", {
    x1: points[one].x, y1: points[one].y, x2: points[other].x, y2: points[other].y, "stroke-width": 0.6 + 8 * share,
  }));
  const light = (at) => () => lines.forEach((line, place) => line.classList.toggle("lit", [drawn[place].one, drawn[place].other].includes(at)));

  const nodes = shown.map((category, at) => {
    const radius = 26 + 16 * Math.sqrt(category.size / shown[0].size), { x, y } = points[at], name = [...nameOf(category)];
    const picture = svg("image", { x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius, preserveAspectRatio: "xMidYMid slice" });
    pictureOf(showcase(category).typical[0]).then((source) => picture.setAttribute("href", source));
    return svg("a", { href: `#category/${category.id}`, "data-item": category.id, mouseenter: light(at), focus: light(at), mouseleave: light(-1), blur: light(-1) },
      svg("title", {}, `${nameOf(category)}: ${counted(category.size, "image")}`), svg("circle", { cx: x, cy: y, r: radius + 2 }), picture,
      svg("text", { x, y: y + radius + 16 }, name.length > 18 ? `${name.slice(0, 17).join("")}…` : name.join("")));
  });
  const [[left, width], [top, height]] = ["x", "y"].map((axis) => {
    const values = points.map((point) => point[axis]), low = Math.min(...values) - 80;
    return [low, Math.max(...values) + 80 - low];
  });
  const style = `height: clamp(${height * 0.7}px, 100vh - 190px, ${height * 1.3}px); max-height: ${96 * height / width}vw`;
  const part = shown.length < categories.shown.length ? ` These are the ${MAPPED} largest of ${figure(categories.shown.length)}.` : "";
  return [
    html("div.heading", {}, html("h1", {}, "Map"), html("span.quiet", {}, `A thick line joins categories whose images often match: candidates for a merge.${part}`)),
    html("div.map", {}, svg("svg", { class: "items", viewBox: `${left} ${top} ${width} ${height}`, style }, lines, nodes)),
  ];
}
