// Rename, merge and move, and the dialog that asks for a category.

const PICKER_ROWS = 40;
const tidy = (name) => name.replace(/[\s\x00-\x1f\x7f-\x9f]+/g, " ").trim();
const withName = (name) => categories.standing.find((category) => nameOf(category) === name);

function rename(category, text) {
  const name = tidy(text), other = withName(name);
  if (name === category.name || other === category || (!name && category.id < 0)) return;
  if (other) merge(category, name, `That name is taken. Merge ${nameOf(category)} into it?`);
  else perform({ kind: "rename", category: category.id, name }, name ? `Renamed to ${name}` : "Removed the name");
}

function merge(category, text = "", title = `Merge ${nameOf(category)} into…`) {
  const others = [...nearest(category).map(([other]) => other), ...categories.standing].filter((other) => other !== category);
  pick({ title, text, options: others, hint: "Type to find a category" }, (into) =>
    perform({ kind: "merge", category: category.id, into: into.id }, `Merged ${nameOf(category)} into ${nameOf(into)}`));
}

function move(list) {
  if (!list.length) return;
  const from = categoryOf(list[0]), what = counted(list.length, "image");
  const likely = list.filter((image) => images.match[image] >= 0).map((image) => categoryOf(images.match[image]));
  const others = [...likely, ...nearest(from).map(([other]) => other), ...categories.shown].filter((other) => other !== from);
  const question = { title: `Move ${what} to…`, text: "", options: [...others, from, ...categories.standing], canMake: true };
  const loading = Promise.all(list.map(details));
  pick({ ...question, hint: "Type to find a category, or to name a new one" }, async (to) => {
    const known = await loading, paths = known.map(({ path }) => path), ids = known.map(({ id }) => id);
    const edit = { kind: "move", images: list, paths, ids, to: to.id ?? -1 - draft.edits.length, name: to.name };
    selection.clear();
    perform(edit, `Moved ${what} to ${nameOf(to)}`);
  });
}

function pick({ title, text, hint, options, canMake }, chosen) {
  const dialog = byId("picker"), input = byId("picker-text"), list = byId("picker-list");
  let rows, current;

  function highlight(at) {
    current = Math.min(Math.max(at, 0), rows.length - 1);
    [...list.children].forEach((row, place) => row.setAttribute("aria-selected", place === current));
    input.setAttribute("aria-activedescendant", `option-${current}`);
    list.children[current]?.scrollIntoView({ block: "nearest" });
  }

  function choose(category) {
    dialog.close();
    chosen(category);
  }

  function filter() {
    const name = tidy(input.value), exact = withName(name);
    const fits = (category) => category.size && nameOf(category).toLowerCase().includes(name.toLowerCase());
    const found = [...new Set([...options.filter((category) => category === exact), ...options.filter(fits)])];
    rows = found.slice(0, PICKER_ROWS);
    if (canMake && name && !exact) rows.push({ name });
    list.replaceChildren(...rows.map((category, at) =>
      html("li", { role: "option", id: `option-${at}`, click: () => choose(category) }, category.members
        ? [html("span.strip", {}, showcase(category).typical.slice(0, 3).map(thumbnail)),
          html("bdi.name", {}, nameOf(category)), html("span.quiet", {}, figure(category.size))]
        : [html("span.strip.quiet", {}, "+ New category"), html("bdi.name", {}, category.name)])));
    const more = found.length - PICKER_ROWS;
    byId("picker-more").textContent = more > 0 ? `${figure(more)} more: type to find them` : rows.length ? "" : "No category fits";
    highlight(0);
  }

  byId("picker-title").textContent = title;
  Object.assign(input, { value: text, placeholder: hint, maxLength: RUN.limits.name, oninput: filter });
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) highlight(current + step);
    else if (rows.length) choose(rows[current]);
  };
  dialog.showModal();
  filter();
}

// Editable in place. A change of name alone must not rebuild the page under a click that is on its way.
function nameField(category) {
  const others = category.suggested.slice(1).map((name) => `, or ${name}`).join("");
  const field = html(isSuggested(category) ? "input.rename.suggested" : "input.rename", {
    value: nameOf(category), maxlength: RUN.limits.name, dir: "auto", spellcheck: "false", autocomplete: "off",
    "aria-label": isSuggested(category) ? "Category name, suggested" : "Category name",
    title: isSuggested(category) ? `Suggested: ${nameOf(category)}${others}. Rename (R)` : "Rename (R)",
    focus: () => field.select(),
    blur: () => {
      const now = categories.find(category.id);
      holdingView(() => rename(now, field.value));
      field.value = nameOf(categories.find(category.id));
    },
    keydown: (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      if (event.key === "Escape") field.value = nameOf(categories.find(category.id));
      (field.closest(".card") ?? byId("view")).focus({ preventScroll: true });
      if (!byId("picker").open) render();
    },
  });
  return field;
}
