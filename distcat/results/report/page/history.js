// The edits that the run has, each of which can be taken back, and those that it does not have yet.

const LISTED_EDITS = 100; // to a page

function historyRow(entry) {
  // What restores an edit is the taking back of its take-back.
  const undoing = RUN.history.findLast((other) => other.takes_back === entry.edit && other.state === "in force");
  const [target, verb, done] = undoing ? [undoing.edit, "Reapply", "Reapplied"] : [entry.edit, "Take back", "Took back"];
  const act = () => perform({ kind: "takeBack", edit: target }, `${done} edit ${entry.edit}: ${entry.what}`);
  const control = edited.takenBack.has(target) ? html("span.quiet", {}, "once you save and apply")
    : entry.state !== "replaced" && button(verb, act, { "aria-label": `${verb} edit ${entry.edit}` });
  return html("li", { "data-state": entry.state },
    html("b", {}, `Edit ${entry.edit}`), html("bdi.grow", {}, entry.what),
    html("span.quiet", {}, [entry.time && new Date(entry.time).toLocaleString(), entry.state].filter(Boolean).join(" · ")), control);
}

function historyView() {
  const applied = RUN.history.filter((entry) => entry.takes_back === null).reverse(), unapplied = source.unapplied();
  const [shown, pager] = paged(applied, LISTED_EDITS, "edits");
  const list = (texts) => html("ul.edits", {}, texts.map((text) => html("li", {}, html("bdi", {}, text))));
  return [
    heading("History", applied.length ? "Any edit can be taken back. Those after it stay." : "No edit has been applied to this run."),
    RUN.notInForce.length > 0 && [html("h2", {}, "Kept, but not in force"), list(RUN.notInForce)],
    unapplied.length > 0 && [html("h2", {}, "In this browser, and not applied yet"), list(unapplied.map((edit) => edit.message).reverse())],
    applied.length > 0 && [html("h2", {}, "In the run"), html("ul.edits", {}, shown.map(historyRow)), pager()],
  ];
}
