// The static report's edits, kept in this browser until the run has them. They belong to one state of one run.

const DRAFTS = `distcat ${location.pathname} ${RUN.run} `;
const DRAFT = DRAFTS + RUN.report;
// Each change raises `revision`. `saved` is the one that was downloaded last.
let draft = { edits: [], undone: [], revision: 0, saved: 0, id: crypto.getRandomValues(new Uint32Array(2)).join("-") };
let changing = Promise.resolve();

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    stored.failed = true;
    notice("storage", "This browser cannot keep your edits between visits. Save them before you leave the page.");
  }
}

// Another tab may have changed it. Where storing has failed, this tab's is the later one.
async function readDraft() {
  const kept = stored((storage) => JSON.parse(storage.getItem(DRAFT)));
  if (kept?.revision > draft.revision) draft = kept;
  await locate([...draft.edits, ...draft.undone].flatMap(idsIn));
  replay(draft.edits);
}

const draftFile = () => ({ run: RUN.run, report: RUN.report, draft: draft.id, revision: draft.revision, ...editsFile() });

// One change at a time, each to the latest draft. `change` returns its fields that differ, if any.
function changeDraft(change) {
  const done = changing.then(readDraft).then(() => {
    const changes = change();
    if (!changes) return;
    draft = { ...draft, revision: draft.revision + 1, ...changes };
    replay(draft.edits);
    stored((storage) => storage.setItem(DRAFT, JSON.stringify({ ...draft, file: draftFile() })));
  }).finally(refresh);
  changing = done.catch(() => {});
  return done;
}

// Another tab's undo may have taken away a category that this one still showed.
const fitsDraft = (edit) => [edit.category, edit.into, edit.to].every((id) => id === undefined || categories.find(id));

const drafting = {
  perform: (edit) => changeDraft(() => {
    toast(fitsDraft(edit) ? edit.message : "That category is gone: another tab has undone it.");
    return fitsDraft(edit) && { edits: [...draft.edits, numbered(edit)], undone: [] };
  }),
  undo: () => changeDraft(() => {
    const edit = draft.edits.at(-1);
    if (edit) toast(`Undone: ${edit.message}`);
    return edit && { edits: draft.edits.slice(0, -1), undone: [...draft.undone, edit] };
  }),
  redo: () => changeDraft(() => {
    const edit = draft.undone.at(-1);
    if (edit) toast(edit.message);
    return edit && { edits: [...draft.edits, edit], undone: draft.undone.slice(0, -1) };
  }),
  unapplied: () => draft.edits,
  showState() {
    const count = draft.edits.length, verb = draft.saved === draft.revision ? "Saved" : "Save";
    // A file with no edits takes back those that were saved before.
    Object.assign(byId("save"), { disabled: !count && !draft.saved, textContent: count ? `${verb} ${counted(count, "edit")}` : "Save edits" });
    byId("undo").disabled = !count;
    byId("redo").disabled = !draft.undone.length;
  },
};

async function download(file) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(file, null, 2), "\n"], { type: "application/json" }));
  const folder = await runFolder(), run = folder ?? RUN.location;
  html("a", { href, download: "edits.json" }).click();
  const quoted = /^[A-Z]:|^\/\//i.test(run) ? `"${run}"` : `'${run.replaceAll("'", "'\\''")}'`; // for Windows, or for sh
  byId("command").textContent = `distcat edit ${/^[\w/.:@+-]+$/.test(run) ? run : quoted} edits.json`;
  byId("elsewhere").hidden = Boolean(folder);
  byId("saved").showModal();
}

async function save() {
  await changeDraft(() => ({ revision: draft.revision, saved: draft.revision }));
  await download(draftFile());
}

// Edits to an earlier state are not shown on this one, whose numbers differ. `distcat edit` can still carry them over,
// so they stay until the run has them or a person lets them go.
function offerEarlierDrafts(storage) {
  for (const key of Object.keys(storage).filter((key) => key !== DRAFT && key.startsWith(DRAFTS))) {
    const { edits, revision, saved, file } = JSON.parse(storage.getItem(key));
    const applied = RUN.appliedDrafts[`${file.report} ${file.draft}`];
    const forget = () => { storage.removeItem(key); notice(key); };
    if (applied >= revision || !(edits.length || applied)) {
      forget();
      continue;
    }
    const messages = edits.slice(-3).map((edit) => edit.message).join("; ") || "all undone";
    notice(key, `An earlier version of this report has edits that were ${saved === revision ? "saved, but never applied" : "not saved"}`,
      ` (${edits.length > 3 ? "…; " : ""}${messages}). `, button("Save them", () => download(file)), " ", button("Forget them", forget));
  }
}

async function openDraft() {
  await readDraft();
  stored(offerEarlierDrafts);
  byId("save").addEventListener("click", save);
  byId("copy-command").addEventListener("click", () => copyText(byId("command").textContent, "the command"));
  addEventListener("storage", ({ key }) => (key === DRAFT ? changeDraft(() => null) : stored(offerEarlierDrafts)));
  addEventListener("beforeunload", (event) => stored.failed && draft.saved !== draft.revision && event.preventDefault());
}
