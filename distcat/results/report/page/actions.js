// What a person can do to categories and to images.

const selection = new Set();

function perform(edit, message) {
  selection.clear();
  return source.perform({ ...edit, message });
}

async function performOn(list, edit, message) {
  await perform({ ...edit, ids: await idsOf(list) }, message);
}

function rename(category, text) {
  const name = tidy(text), other = withName(name);
  if (name === category.name || (name === nameOf(category) && !isSuggested(category)) || (!name && category.id < 0)) return;
  if (other && other !== category) return merge(category, name, `That name is taken. Merge ${nameOf(category)} into it?`);
  return perform({ kind: "rename", category: category.id, name }, name ? `Renamed ${nameOf(category)} to ${name}` : "Removed the name");
}

const mergeInto = (category, into) =>
  perform({ kind: "merge", category: category.id, into: into.id }, `Merged ${nameOf(category)} into ${nameOf(into)}`);

function merge(category, text = "", title = `Merge ${nameOf(category)} into…`) {
  const options = [...nearest(category).map(([other]) => other), ...categories.standing].filter((other) => other !== category);
  pick({ title, text, options, hint: "Type to find a category" }, (into) => mergeInto(category, into));
}

const discardCategory = (category) =>
  performOn(category.members, { kind: "discard" }, `Discarded ${nameOf(category)}, with ${counted(category.size, "image")}`);

// An image's copies always go with it.
function imagesAndCopies(list) {
  const copies = copiesAmong(list);
  return counted(list.length, "image") + (copies ? ` and ${counted(copies, "copy", "copies")}` : "");
}

function move(list, then) {
  const from = categoryOf(list[0]), what = imagesAndCopies(list);
  const likely = list.slice(0, PICKER_ROWS).filter((image) => images.match[image] >= 0).map((image) => categoryOf(images.match[image]));
  const others = [...likely, ...nearest(from).map(([other]) => other), ...categories.shown].filter((other) => other !== from);
  const question = { title: `Move ${what} to…`, options: [...others, ...categories.standing], canMake: true };
  pick({ ...question, hint: "Type to find a category, or to name a new one" }, (to) => {
    const where = to.members ? { to: to.id } : { name: to.name };
    performOn(list, { kind: "move", ...where }, `Moved ${what} to ${to.members ? nameOf(to) : to.name}`).then(then);
  });
}

// The buttons for the images that `chosen()` gives. `then` follows an edit.
function imageCommands(chosen, { areDiscarded, hasCopies, then }) {
  const on = (act) => () => (chosen().length ? act(chosen()) : toast("Select some images first, or go to one with the arrow keys."));
  const marking = (kind, done) => on((list) => performOn(list, { kind }, done(imagesAndCopies(list))).then(then));
  const edits = areDiscarded ? [command("Restore", "d", marking("restore", (what) => `Restored ${what}`))] : [
    command("Move…", "m", on((list) => move(list, then))),
    command("Keep here", "k", marking("keep", (what) => `Kept ${what} in place, as certain`)),
    command(hasCopies ? "Discard, with all its copies" : "Discard", "d", marking("discard", (what) => `Discarded ${what}`)),
  ];
  return [...edits, command("Copy paths", "c", on(copyPaths))];
}

// Editable in place, by a click or by R. Tab passes it by, so that no shortcut is typed into a name by mistake.
function nameField(category) {
  const others = category.suggested.slice(1).map((name) => `, or ${name}`).join("");
  const field = html(isSuggested(category) ? "input.rename.suggested" : "input.rename", {
    value: nameOf(category), maxlength: RUN.limits.name, dir: "auto", spellcheck: "false", autocomplete: "off", tabindex: -1,
    "aria-label": isSuggested(category) ? "Category name, suggested" : "Category name",
    title: isSuggested(category) ? `Suggested: ${nameOf(category)}${others}. Rename (R)` : "Rename (R)",
    focus: () => field.select(),
    blur: () => document.activeElement !== field && field.value !== field.defaultValue && commit(), // not when the window is left
    keydown: (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      const text = field.value;
      field.value = field.defaultValue;
      (field.closest(".card")?.querySelector("[data-item]") ?? byId("view")).focus({ preventScroll: true });
      if (event.key === "Enter") commit(text); // which also accepts a suggestion
    },
  });

  function commit(text = field.value) {
    const now = categories.find(category.id) ?? category;
    field.value = field.defaultValue = rename(now, text) ? tidy(text) : nameOf(now);
  }
  return field;
}
