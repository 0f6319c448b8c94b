// The page's `source` when it is opened from disk: the files beside it, and a draft in the browser.


// The folder that the page lies in, if that is a run. The run may have been copied or moved since it was written.
async function runFolder() {
  if (location.protocol !== "file:" || !(await runScript("../edits/id.js"))) return null;
  const { host, pathname } = new URL("..", location);
  const bytes = pathname.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  const path = new TextDecoder().decode(Uint8Array.from(bytes, (letter) => letter.charCodeAt(0)));
  return (host ? `//${host}${path}` : path.replace(/^\/(?=[A-Z]:)/i, "")).replace(/\/$/, "");
}

// Null for a path that no browser can open: in a bucket or in an archive.
function urlOf(path) {
  if (/^https?:\/\//i.test(path)) return path;
  if (/^[a-z][a-z0-9+.-]+:\/\//i.test(path) || location.protocol !== "file:") return null;
  // The table writes a byte that is not UTF-8, and a backslash before one, as \xNN.
  const escaped = path.split("/").map(encodeURIComponent).join("/").replace(/%5Cx(5c|[89a-f][0-9a-f])/g, "%$1");
  return /^[A-Z]:/i.test(path) ? `file:///${escaped.replace("%3A", ":").replaceAll("%5C", "/")}` : `file:${path.startsWith("//") ? "" : "//"}${escaped}`;
}

async function noteChanges() {
  if (await runScript(`data/${RUN.stamp}?${Date.now()}`)) return;
  notice("changed", "The run has changed since this page was opened. Edits that it does not have yet are kept. ", reloadButton());
}

const source = {
  ...drafting,

  async open() {
    const [columns] = await Promise.all([load(RUN.placement), loadImages()]);
    placement = decoded(columns);
    await openDraft();
    for (const event of ["focus", "storage"]) addEventListener(event, noteChanges);
    runFolder().then((folder) => folder && showTitle(fileName(folder)));
  },

  perform: (edit) => drafting.perform(edit).then(noteChanges),

  async thumbnail(image) {
    const jpeg = covers[images.row[image]] ?? (await load(shardFile("shard", shardOf(image))))[images.row[image]];
    return jpegUrl(jpeg);
  },

  original: async (image) => urlOf((await details(image)).path),

  whyNoOriginal: async () => "The browser cannot reach or read the original. The command “distcat review” shows it.",

  async withPath(text, isWanted) {
    const found = [], wanted = text.toLowerCase();
    await eachDetail(images.row.keys(), (image, { path }) => path.toLowerCase().includes(wanted) && found.push(image), isWanted);
    return found.sort((a, b) => a - b);
  },

  async split(category, count) {
    if (!RUN.neighbours) throw new Error("This run is too large for the static report to split. The command “distcat review” does it.");
    return splitByNeighbours(category.members, decoded(await load(RUN.neighbours)).nearest, count);
  },
};
