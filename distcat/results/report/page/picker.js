// The dialog that asks for a category.

const PICKER_ROWS = 40;
const tidy = (name) => name.replace(/[\s\x00-\x1f\x7f-\x9f]+/g, " ").trim();

// A number's default name is found by its digits, or once "category_" is typed. Otherwise "cat" would find them all.
function isCalled(category, text) {
  const name = nameOf(category).toLowerCase(), wanted = text.toLowerCase();
  const hasWords = category.name || isSuggested(category);
  return name.includes(wanted) && Boolean(hasWords || !wanted || /[\d_]/.test(wanted));
}

// Enter takes the first row: the category of that very name or else, where `canMake`, a new one.
// An answer has a `name` alone where it is new.
function pick({ title, text = "", hint, options, canMake }, chosen) {
  const dialog = byId("picker"), input = byId("picker-text"), list = byId("picker-list");
  let rows, current;

  function highlight(at) {
    current = clamp(at, 0, rows.length - 1);
    [...list.children].forEach((row, place) => row.setAttribute("aria-selected", place === current));
    input.setAttribute("aria-activedescendant", rows.length ? `option-${current}` : "");
    list.children[current]?.scrollIntoView({ block: "nearest" });
  }

  function choose(category) {
    dialog.close();
    chosen(category);
  }

  function row(category, at) {
    const [strip, size] = category.members
      ? [html("span.strip", {}, showcase(category).typical.slice(0, 3).map(thumbnail)), category.size ? figure(category.size) : "discarded"]
      : [html("span.strip.quiet", {}, "+ New category")];
    return html("li", { role: "option", id: `option-${at}`, click: () => choose(category) },
      strip, html("bdi.name", {}, category.members ? nameOf(category) : category.name), html("span.quiet", {}, size));
  }

  function filter() {
    const name = tidy(input.value), exact = withName(name);
    const fits = (category) => category.size && isCalled(category, name);
    const found = [...new Set([...options.filter((category) => category.id === exact?.id), ...options.filter(fits)])];
    rows = [...(canMake && name && !exact ? [{ name }] : []), ...found.slice(0, PICKER_ROWS)];
    list.replaceChildren(...rows.map(row));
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
