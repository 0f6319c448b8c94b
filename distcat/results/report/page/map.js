// The map: categories placed so that distance on the page follows distance through their strongest links.
// Beside it, the pairs that are likeliest to be one category.

const MAPPED = 150;
const DRAWN_LINKS = 3;
const SPACING = 112; // between two centres, at the least
const LABEL_PIXELS = 13, LABEL_LETTERS = 18;
const LEGIBLE_ZOOM = 0.7; // The map opens at this at the least, and scrolls if need be.
const LIKELY_MERGES = 50;
let mapPlace; // The zoom and the scrolling, for coming back.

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

function mapNode(category, { x, y }, radius, light) {
  const picture = svg("image", { x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius, preserveAspectRatio: "xMidYMid slice" });
  const about = `${nameOf(category)}: ${counted(category.size, "image")}`;
  whenFree(picture, async () => picture.setAttribute("href", await source.thumbnail(showcase(category).typical[0])));
  return svg("a", { href: `#category/${category.id}`, "data-item": category.id, "aria-label": about, ...light },
    svg("title", {}, about), svg("circle", { cx: x, cy: y, r: radius + 2 }), picture);
}

function mapLabel(category, { x, y }, radius) {
  const letters = [...nameOf(category)];
  if (letters.length > LABEL_LETTERS) letters.splice(LABEL_LETTERS - 1, Infinity, "…");
  return svg("text", { x, y: y + radius, dy: "1.2em", "aria-hidden": "true" }, letters.join(""));
}

// Labels keep their size at any zoom. One that would cover a larger category's waits for a closer zoom.
function hideCrowded(labels) {
  const boxes = labels.map((label) => label.getBoundingClientRect()), placed = [];
  boxes.forEach((box, at) => {
    const isCrowded = placed.some((other) => box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom);
    labels[at].classList.toggle("crowded", isCrowded);
    if (!isCrowded) placed.push(box);
  });
}

function drawnMap(shown) {
  const links = shown.flatMap((category, one) => nearest(category)
    .map(([near, strength], rank) => ({ one, other: shown.indexOf(near), strength, rank }))
    .filter(({ other, strength }) => other >= 0 && strength > 0));
  const strongest = Math.max(...links.map(({ strength }) => strength));
  for (const one of links) one.share = one.strength / strongest;
  const points = layOut(pathLengths(shown.length, links)), drawn = links.filter(({ rank }) => rank < DRAWN_LINKS);
  const lines = drawn.map(({ one, other, share }) => svg("line", {
    x1: points[one].x, y1: points[one].y, x2: points[other].x, y2: points[other].y, "stroke-width": 1 + 6 * share,
  }));
  const light = (at) => () => lines.forEach((line, place) => line.classList.toggle("lit", [drawn[place].one, drawn[place].other].includes(at)));
  const radii = shown.map((category) => 24 + 14 * Math.sqrt(category.size / shown[0].size));
  const labels = shown.map((category, at) => mapLabel(category, points[at], radii[at]));
  const nodes = shown.map((category, at) => mapNode(category, points[at], radii[at],
    { mouseenter: light(at), focus: light(at), mouseleave: light(-1), blur: light(-1) }));
  const [[left, width], [top, height]] = ["x", "y"].map((axis) => {
    const values = points.map((point) => point[axis]), low = Math.min(...values) - 100;
    return [low, Math.max(...values) + 100 - low];
  });
  return { drawing: svg("svg", { viewBox: `${left} ${top} ${width} ${height}` }, lines, nodes, labels), width, height };
}

function zoomableMap(shown) {
  const { drawing, width, height } = drawnMap(shown), frame = html("div.map", {}, drawing);
  const fit = () => Math.min((frame.offsetWidth - 2) / width, (frame.offsetHeight - 2) / height, 1.5);
  function apply(zoom) {
    drawing.style.cssText = `width: ${width * zoom}px; height: ${height * zoom}px; font-size: ${LABEL_PIXELS / zoom}px`;
    hideCrowded([...drawing.querySelectorAll("text")]);
    mapPlace = { ...mapPlace, zoom };
  }
  const { controls, zoomTo } = zoomer([frame], { apply, fit, least: () => Math.min(fit(), LEGIBLE_ZOOM), most: () => 3, wheelNeedsKey: true });
  frame.addEventListener("scroll", () => Object.assign(mapPlace, { left: frame.scrollLeft, top: frame.scrollTop }));
  queueMicrotask(() => { // Once it is in the page, and has a size.
    const { zoom = Math.max(fit(), LEGIBLE_ZOOM), left, top } = mapPlace ?? {};
    zoomTo(zoom);
    frame.scrollTo(left ?? (frame.scrollWidth - frame.clientWidth) / 2, top ?? (frame.scrollHeight - frame.clientHeight) / 2);
  });
  return { frame, controls };
}

// Each pair once, with the larger category first.
function likelyMerges() {
  const pairs = new Map(), rank = new Map(categories.shown.map((category, at) => [category, at]));
  for (const category of categories.shown) {
    for (const [other, strength] of nearest(category)) {
      const [larger, smaller] = [category, other].sort((a, b) => rank.get(a) - rank.get(b)), key = `${larger.id} ${smaller.id}`;
      if (strength > (pairs.get(key)?.strength ?? 0)) pairs.set(key, { larger, smaller, strength });
    }
  }
  return [...pairs.values()].sort((a, b) => b.strength - a.strength).slice(0, LIKELY_MERGES);
}

function mergeList() {
  const pairs = likelyMerges();
  const row = ({ larger, smaller, strength }) => html("li", {},
    html("div.pair", {}, categoryChip(larger), categoryChip(smaller)),
    html("meter", { value: strength, max: pairs[0].strength, "aria-label": "Strength" }), html("b.strength", {}, `${(100 * strength).toFixed(1)}%`),
    button("Merge", () => mergeInto(smaller, larger), { "aria-label": `Merge ${nameOf(smaller)} into ${nameOf(larger)}` }));
  return html("section.merges", {}, html("h2", {}, "Likely merges"),
    quiet(pairs.length ? "The strength is the share of the two categories' matches that are with each other." : "No category's images match another's."),
    html("ol", {}, pairs.map(row)));
}

function mapView() {
  const shown = categories.shown.slice(0, MAPPED);
  if (!shown.length) return [heading("Map", "Every image is discarded.")];
  const { frame, controls } = zoomableMap(shown);
  const part = shown.length < categories.shown.length ? ` These are the ${MAPPED} largest of ${figure(categories.shown.length)}.` : "";
  return [heading("Map", `A thick line joins categories whose images often match. Drag to move, and zoom with Ctrl and the wheel.${part}`, controls),
    html("div.atlas", {}, frame, mergeList())];
}
