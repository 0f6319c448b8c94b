// The files in data/, each loaded when it is first needed. An image is its place in the columns of `images`.
// That number holds for this page alone: whatever is kept or sent has the image's id.

const HELD_FILES = 160; // A shard's thumbnails are about 0.5 MB.
const FILLED_AT_ONCE = 6;
const loaded = new Map(); // The least recently used come first.
const arriving = new Map();
const copiesOf = new Map(); // From each copy to keep to its other copies.
const fileOf = new Map(); // Identical files share a row. This is each one's place among its paths.
let images;

function receive(name, value) {
  arriving.get(name)?.(value);
}

// Whether the script is there.
function runScript(src) {
  return new Promise((resolve) => {
    const finish = (isThere) => () => { script.remove(); resolve(isThere); };
    const script = html("script", { src, load: finish(true), error: finish(false) });
    document.head.append(script);
  });
}

async function read(name) {
  let value;
  arriving.set(name, (received) => { value = received; });
  await runScript(`data/${name}`);
  arriving.delete(name);
  return value;
}

// Where the file is missing, a notice says so, and what waits for it is left undone.
function load(name) {
  const promise = loaded.get(name) ?? read(name).then((value) => {
    if (value) return value;
    notice("missing", "Part of this report is missing. Reload the page, in case the run has changed. ",
      "If you copied the report, copy its whole folder. ", reloadButton());
    loaded.delete(name);
    return Promise.reject(new Missing(name));
  });
  loaded.delete(name);
  loaded.set(name, promise);
  for (const old of loaded.keys()) if (loaded.size > HELD_FILES && !arriving.has(old)) loaded.delete(old);
  return promise;
}

class Missing extends Error {}
addEventListener("unhandledrejection", (event) => event.reason instanceof Missing && event.preventDefault());

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, int32: Int32Array, uint64: BigUint64Array };
const decoded = (columns) => Object.fromEntries(
  Object.entries(columns).map(([name, [type, base64]]) => [name, new ARRAYS[type](bytesOf(base64).buffer)]));

let covers = {}; // The thumbnails of the first cards, by row, so that the page opens without a request for each.
const jpegUrl = (base64) => (base64 ? `data:image/jpeg;base64,${base64}` : NO_PICTURE);

async function loadImages() {
  const [columns, gathered] = await Promise.all([load(RUN.images), RUN.covers ? load(RUN.covers) : {}]);
  [images, covers] = [decoded(columns), gathered];
  images.keeper = images.row.map((_, image) => image);
  images.copies.forEach((copy, at) => {
    const keeper = (images.keeper[copy] = images.keepers[at]);
    (copiesOf.get(keeper) ?? copiesOf.set(keeper, []).get(keeper)).push(copy);
  });
  // By row, which identical files share even where they are in no group together.
  const seen = new Uint32Array(images.row.reduce((a, b) => Math.max(a, b), 0) + 1);
  images.row.forEach((row, image) => { if (seen[row]++) fileOf.set(image, seen[row] - 1); });
}

const shardOf = (image) => Math.floor(images.row[image] / RUN.limits.shardRows);
const shardFile = (kind, shard) => `${kind}${shard}-${RUN.shards[shard]}.js`;

async function details(image) {
  const [paths, width, height, bytes] = (await load(shardFile("facts", shardOf(image))))[images.row[image]];
  return { path: paths[fileOf.get(image) ?? 0], width, height, bytes };
}

// The details of many images, a few shards at a time.
async function eachDetail(list, visit, isWanted = () => true) {
  const shards = [...Map.groupBy(list, shardOf).values()];
  await Promise.all(Array.from({ length: 16 }, async () => {
    while (shards.length && isWanted()) await Promise.all(shards.pop().map(async (image) => visit(image, await details(image))));
  }));
}

async function copyPaths(list) {
  const paths = new Map();
  await eachDetail(list, (image, { path }) => paths.set(image, path));
  copyText(list.map((image) => paths.get(image)).join("\n"), counted(list.length, "path"));
}

const imageWithId = new Map(); // Those that have been asked for.
const allIds = () => (allIds.loading ??= load(RUN.ids).then((columns) => decoded(columns).id));
const inHex = (id) => id.toString(16).padStart(16, "0");

async function idsOf(list) {
  const ids = await allIds();
  return list.map((image) => {
    imageWithId.set(inHex(ids[image]), image);
    return inHex(ids[image]);
  });
}

async function locate(ids) {
  const wanted = new Set(ids.filter((id) => !imageWithId.has(id)).map((id) => BigInt(`0x${id}`)));
  if (wanted.size) (await allIds()).forEach((id, image) => wanted.has(id) && imageWithId.set(inHex(id), image));
}

// An edit may replace a file of evidence under an open page, which then draws no lines.
const evidence = new Map();
async function agreementOf(image) {
  const files = await Promise.all(RUN.evidence.map((name) => evidence.get(name) ?? evidence.set(name, read(name)).get(name)));
  return files.map((file) => file?.[images.row[image]]).find(Boolean);
}

// Nodes are filled a few at a time, and not at all once they have left the page. So a fast scroll builds no backlog.
const FLYING_PIXELS = 150, SETTLING_MILLISECONDS = 80;
let unfilled = [], filling = 0, settling = null, lastScroll = 0;

// Pictures that fly past cannot be seen, and loading them would cost frames.
addEventListener("scroll", () => {
  const isFlying = Math.abs(scrollY - lastScroll) > FLYING_PIXELS;
  lastScroll = scrollY;
  if (!isFlying) return;
  unfilled = unfilled.filter(([node]) => node.isConnected);
  clearTimeout(settling);
  settling = setTimeout(() => { settling = null; fillNext(); }, SETTLING_MILLISECONDS);
}, { passive: true });

function whenFree(node, fill) {
  unfilled.push([node, fill]);
  queueMicrotask(fillNext);
  return node;
}

function fillNext() {
  while (settling === null && filling < FILLED_AT_ONCE && unfilled.length) {
    const [node, fill] = unfilled.shift();
    if (!node.isConnected) continue;
    filling++;
    fill(node).finally(() => { filling--; fillNext(); });
  }
}

// A run of embeddings alone has no thumbnails, and shows a grey pixel.
const NO_PICTURE = "data:image/gif;base64,R0lGODlhAQABAIAAAMzMzAAAACwAAAAAAQABAAACAkQBADs=";

function thumbnail(image) {
  return whenFree(html("img", { alt: "", draggable: "false" }), async (node) => {
    node.src = await source.thumbnail(image);
    await source.arrival?.(node);
  });
}
