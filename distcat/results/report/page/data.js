// The files in data/, each loaded when it is first needed. An image is its place in the columns of `images`.

const HELD_FILES = 160; // A shard's file is about 0.6 MB.
const loaded = new Map(); // The least recently used come first.
const arriving = new Map();
let images, covers = {};

function receive(name, value) {
  arriving.get(name)?.(value);
}

function load(name) {
  const promise = loaded.get(name) ?? new Promise((resolve) => {
    const script = html("script", { src: `data/${name}`, load: () => finish(), error: () => finish() });
    let value;
    function finish() {
      script.remove();
      if (value) return resolve(value);
      load.failed ??= notice("Part of this report is missing. Reload the page, in case the run has changed. ",
        "If you copied the report, copy its whole folder.");
    }
    arriving.set(name, (received) => { value = received; arriving.delete(name); });
    document.head.append(script);
  });
  loaded.delete(name);
  loaded.set(name, promise);
  for (const old of loaded.keys()) if (loaded.size > HELD_FILES && !arriving.has(old)) loaded.delete(old);
  return promise;
}

function integers(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Int32Array(bytes.buffer);
}

async function loadImages() {
  const [columns, gathered] = await Promise.all([load(RUN.images), RUN.covers ? load(RUN.covers) : {}]);
  images = Object.fromEntries(Object.entries(columns).map(([name, text]) => [name, integers(text)]));
  covers = gathered;
}

async function details(image) {
  const row = images.row[image];
  const [paths, id, width, height, bytes, jpeg] = (await load(RUN.shards[Math.floor(row / RUN.limits.shardRows)]))[row];
  return { path: paths[images.file[image]], id, width, height, bytes, jpeg };
}

const pathsOf = async (list) => (await Promise.all(list.map(details))).map((known) => known.path);

// A run of embeddings alone has no thumbnails, and shows a grey pixel.
const NO_PICTURE = "data:image/gif;base64,R0lGODlhAQABAIAAAMzMzAAAACwAAAAAAQABAAACAkQBADs=";
const thumbnailUrl = (jpeg) => jpeg ? `data:image/jpeg;base64,${jpeg}` : NO_PICTURE;

async function pictureOf(image) {
  return thumbnailUrl(covers[images.row[image]] ?? (await details(image)).jpeg);
}

async function agreementOf(image) {
  return (await Promise.all(RUN.evidence.map(load))).map((file) => file[images.row[image]]).find(Boolean);
}

const waiting = new WeakMap();
const sight = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    sight.unobserve(target);
    waiting.get(target)(target);
  }
}, { rootMargin: "200px" });

function whenSeen(node, fill) {
  waiting.set(node, fill);
  sight.observe(node);
  return node;
}

const thumbnail = (image) =>
  whenSeen(html("img", { alt: "", draggable: "false" }), async (node) => { node.src = await pictureOf(image); });
