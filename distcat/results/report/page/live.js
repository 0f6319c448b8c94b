// The page's `source` under `distcat review`: the server has the run's state, and each edit goes to it at once.

const POLL_MILLISECONDS = 3000;
const STALE = 409;
let turn = Promise.resolve(), unconfirmed = 0, lastRefusal = "";

async function ask(question, fields = {}) {
  const sent = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
  const response = await fetch(`api/${question}`, sent).catch(() => {
    throw new Error("The server does not answer. If it has ended, give “distcat review” again and open the address that it prints.");
  });
  const answer = await response.json().catch(() => ({ error: "The request was too large, or its answer was cut short." }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

// Edits and polls go one at a time, so that each starts from the state that the last one left.
function inTurn(work) {
  const done = turn.then(work);
  turn = done.catch(() => {});
  return done;
}

function takeState(state) {
  const { changed, ...columns } = decoded(state.placement);
  if (!changed) placement = columns;
  else for (const name in columns) changed.forEach((image, at) => { placement[name][image] = columns[name][at]; });
  Object.assign(RUN, state, { placement: null });
  replay([]);
}

// False where the run has other images or another cut now, and the page starts again: its numbers mean other things.
async function catchUp() {
  const { state, problem } = await ask("state", { version: RUN.version, stamp: RUN.stamp });
  notice("server", problem);
  if (!state) return true;
  if (state.ids !== RUN.ids || state.images !== RUN.images || state.cut !== RUN.cut) {
    if (lastRefusal && !sessionStorage.getItem("unmade")) sessionStorage.setItem("unmade", lastRefusal);
    if (state.cut !== RUN.cut) history.replaceState(null, "", "#");
    location.reload();
    return false;
  }
  const hasChanged = state.version !== RUN.version || JSON.stringify(state.categories.map(([, , , words]) => words))
    !== JSON.stringify(RUN.categories.map(([, , , words]) => words));
  takeState(state);
  if (hasChanged) refresh();
  return true;
}

const poll = () => document.hidden || inTurn(catchUp).catch((error) => notice("server", error.message));

// What an edit rests on: its categories, and who has the name that it gives.
const groundsOf = (edit) => JSON.stringify([edit.name && withName(edit.name)?.id, [edit.category, edit.into, edit.to].map((id) => {
  const category = categories.find(id);
  return category && [category.name, category.size];
})]);

async function send(edit) {
  replay([numbered(edit)]);
  const edits = editsFile();
  replay([]);
  takeState(await ask("edit", { version: RUN.version, edits }));
}

// Where another tab or job has changed the run, the edit is still made if it means what it did.
async function sendToLatest(edit, grounds) {
  const conflict = "The run has changed, in another tab or by another command. This page now shows it as it is.";
  try {
    if (groundsOf(edit) !== grounds) throw new Error(conflict);
    await send(edit);
  } catch (error) {
    if (error.status !== STALE) throw error;
    sessionStorage.setItem("unmade", `Not done: ${edit.message}. ${conflict}`);
    if (!(await catchUp())) return new Promise(() => {}); // The page is going, and the next one tells of it.
    sessionStorage.removeItem("unmade");
    if (groundsOf(edit) !== grounds) throw new Error(conflict);
    await send(edit);
  }
}

// `make` gives the edit when its turn comes, or nothing.
function submit(make) {
  unconfirmed++;
  source.showState();
  return inTurn(async () => {
    const { edit, grounds = edit && groundsOf(edit) } = make();
    if (!edit) return;
    try {
      await sendToLatest(edit, grounds);
      notice("unmade", (lastRefusal = ""));
      toast(edit.message);
    } catch (error) {
      notice("unmade", (lastRefusal = `Not done: ${edit.message}. ${error.message}`));
      toast(`Not done. ${error.message}`);
    }
  }).finally(() => { unconfirmed--; refresh(); });
}

const entryOf = (number) => RUN.history.find((entry) => entry.edit === number);
const takingBack = (number, message) => ({ edit: number !== null && { kind: "takeBack", edit: number, message: message(entryOf(number)) } });

const source = {
  isLive: true,

  async open() {
    await loadImages();
    takeState(RUN);
    notice("unmade", sessionStorage.getItem("unmade"));
    sessionStorage.removeItem("unmade");
    setInterval(poll, POLL_MILLISECONDS);
    addEventListener("focus", poll);
    addEventListener("beforeunload", (event) => unconfirmed && !sessionStorage.getItem("unmade") && event.preventDefault());
  },

  perform(edit) {
    // Its grounds are those on the screen, unless this tab's own edits are still on their way.
    const grounds = unconfirmed ? undefined : groundsOf(edit);
    return submit(() => ({ edit, grounds }));
  },
  undo: () => submit(() => takingBack(RUN.undo, (entry) => `Undone: ${entry.what}`)),
  redo: () => submit(() => takingBack(RUN.redo, (entry) => entryOf(entry.takes_back).what)),
  unapplied: () => [],

  showState() {
    byId("saving").textContent = unconfirmed ? "Saving…" : RUN.history.length ? "Saved in the run" : "";
    byId("undo").disabled = RUN.undo === null && !unconfirmed;
    byId("redo").disabled = RUN.redo === null && !unconfirmed;
  },

  async thumbnail(image) {
    const row = images.row[image];
    return row in covers || !RUN.hasPictures ? jpegUrl(covers[row]) : `thumbnail/${RUN.shards[shardOf(image)]}/${row}`;
  },
  arrival: (node) => node.complete || new Promise((resolve) => { node.onload = node.onerror = resolve; }),
  original: async (image) => `original/${(await idsOf([image]))[0]}`,
  whyNoOriginal: (url) => fetch(url).then((response) => response.json()).then(({ error }) => error, () => "The original cannot be shown."),

  withPath: (text) => ask("paths", { text }),
  split: (category, count) => inTurn(() => ask("split", { category: category.id, count })),
};
