// The dialog that shows how a category would be split.

const PREVIEWED = 12; // images of each part

// Spread over the part, from its surest to its least sure.
function sampleOf(part) {
  const sorted = part.toSorted(surestFirst), count = Math.min(PREVIEWED, part.length);
  return Array.from({ length: count }, (_, at) => sorted[Math.floor(at * part.length / count)]);
}

function partPreview(part, at) {
  return html("section.part", {},
    html("p", {}, html("b", {}, counted(part.length + copiesAmong(part), "image")), html("span.quiet", {}, at ? " go to a new category" : " stay")),
    html("div", {}, sampleOf(part).map(thumbnail)));
}

function split(category) {
  const dialog = byId("split"), most = Math.min(RUN.limits.parts, category.members.length), preview = html("div.parts");
  if (most < 2) return toast("A category of one picture cannot be split.");
  let count = 2, parts;

  async function show(wanted) {
    const asked = (count = clamp(wanted, 2, most));
    amount.textContent = `${count} parts`;
    accept.disabled = true;
    preview.replaceChildren(quiet("Working out the parts…"));
    const found = await source.split(category, count).catch((error) => error);
    if (asked !== count) return;
    if (found instanceof Error) return preview.replaceChildren(quiet(found.message));
    parts = found.map((part) => part.filter((image) => images.keeper[image] === image));
    preview.replaceChildren(...parts.map(partPreview));
    accept.disabled = false;
    if (document.activeElement === dialog) accept.focus();
  }

  async function apply() {
    dialog.close();
    const leaving = await Promise.all(parts.slice(1).map(async (part) => ({ ids: await idsOf(part) })));
    perform({ kind: "split", category: category.id, parts: leaving }, `Split ${nameOf(category)} into ${parts.length}`);
  }

  const amount = html("output"), accept = button("Split", apply, { class: "primary" });
  dialog.replaceChildren(
    html("h2", { id: "split-title" }, "Split ", html("bdi", {}, nameOf(category))),
    html("div.toolbar", {},
      command("−", "-", () => show(count - 1), { "aria-label": "Fewer parts" }), amount,
      command("+", "+", () => show(count + 1), { "aria-label": "More parts" }),
      html("span.grow"), html("span.actions", {}, button("Cancel", () => dialog.close()), accept)),
    filled(preview, { tabindex: 0, role: "group", "aria-label": "The parts" }, []));
  dialog.showModal();
  dialog.tabIndex = -1;
  dialog.focus();
  show(2);
}
