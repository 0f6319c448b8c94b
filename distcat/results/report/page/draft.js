// The edits made in this browser, kept between visits. They belong to one state of the run at one address.

const DRAFTS = `distcat ${location.pathname} `;
const DRAFT = DRAFTS + RUN.report;
let draft = { edits: [], undone: [], saved: true, id: crypto.getRandomValues(new Uint32Array(2)).join("-") };

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    stored.failed ??= notice("This browser cannot keep your edits between visits. Save them before you leave the page.");
  }
}

function readDraft() {
  draft = stored((storage) => JSON.parse(storage.getItem(DRAFT))) ?? draft;
  replay(draft.edits);
}

function keepDraft(changes) {
  draft = { ...draft, saved: false, ...changes };
  replay(draft.edits);
  stored((storage) => storage.setItem(DRAFT, JSON.stringify({ ...draft, file: editsFile() })));
  render();
}

function perform(edit, message) {
  keepDraft({ edits: [...draft.edits, { ...edit, message }], undone: [] });
  toast(message);
}

function undo() {
  const edit = draft.edits.at(-1);
  if (!edit) return;
  keepDraft({ edits: draft.edits.slice(0, -1), undone: [...draft.undone, edit] });
  toast(`Undone: ${edit.message}`);
}

function redo() {
  const edit = draft.undone.at(-1);
  if (!edit) return;
  keepDraft({ edits: [...draft.edits, edit], undone: draft.undone.slice(0, -1) });
  toast(edit.message);
}

function download(file) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(file, null, 2), "\n"], { type: "application/json" }));
  html("a", { href, download: "edits.json" }).click();
  const run = /^[\w/.:@+-]+$/.test(RUN.location) ? RUN.location : `'${RUN.location.replaceAll("'", "'\\''")}'`;
  byId("command").textContent = `distcat edit ${run} edits.json`;
  byId("saved").showModal();
}

// A file with no edits takes back those that were saved before.
const canSave = () => draft.edits.length > 0 || draft.wasSaved === true;

function save() {
  if (!canSave()) return;
  keepDraft({ saved: true, wasSaved: true });
  download(editsFile());
}

// Edits to an earlier state are not shown on this one, whose numbers differ. `distcat edit` can still carry them over.
function offerEarlierDrafts(storage) {
  for (const key of Object.keys(storage).filter((key) => key !== DRAFT && key.slice(0, key.lastIndexOf(" ") + 1) === DRAFTS)) {
    const { edits, saved, file } = JSON.parse(storage.getItem(key));
    if (saved || !edits.length) {
      storage.removeItem(key);
      continue;
    }
    const dismiss = () => { storage.removeItem(key); box.remove(); };
    const box = notice("An earlier version of this report has edits that you did not save. ",
      button("Save them", () => { download(file); dismiss(); }), " ", button("Discard them", dismiss));
  }
}

addEventListener("storage", (event) => {
  if (event.key !== DRAFT || !images) return;
  readDraft(); // Another tab has edited.
  render();
});
addEventListener("beforeunload", (event) => {
  if (stored.failed && !draft.saved) event.preventDefault();
});
