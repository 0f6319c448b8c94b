// The categories as the edits so far leave them. An edit is one of:
//   {kind: "rename", category, name}   {kind: "merge", category, into}   {kind: "move", images, paths, ids, to, name}
// A move to a category that it makes has a negative `to`, and a `name`.

const copiesOf = new Map(); // From each copy to keep to its other copies.
let categories, categoryOf, movedHere;

function groupCopies() {
  images.keeper.forEach((keeper, image) => {
    if (keeper !== image) (copiesOf.get(keeper) ?? copiesOf.set(keeper, []).get(keeper)).push(image);
  });
}

// `members` are the copies to keep, surest first, and `size` counts all copies. `parts` are the run's own categories.
function replay(edits) {
  const all = new Map(RUN.categories.map(([id, name, near, suggested]) => [id, { id, name, was: name, near, suggested, parts: [id] }]));
  const moves = new Map();
  for (const edit of edits) {
    const category = all.get(edit.category);
    if (edit.kind === "rename") category.name = edit.name;
    if (edit.kind === "move") {
      if (!all.has(edit.to)) all.set(edit.to, { id: edit.to, name: edit.name, near: [], suggested: [], parts: [] });
      edit.images.forEach((image, at) => moves.set(image, { to: edit.to, path: edit.paths[at], id: edit.ids?.[at] }));
    }
    if (edit.kind === "merge") {
      const into = all.get(edit.into);
      category.into = into;
      into.name ||= category.name;
      into.parts = [...into.parts, ...category.parts];
      into.near = [...into.near, ...category.near];
    }
  }
  for (const category of all.values()) Object.assign(category, { members: [], size: 0 });
  const final = (category) => (category.into ? final(category.into) : category);
  const finals = new Map([...all].map(([id, category]) => [id, final(category)]));
  categoryOf = (image) => finals.get(moves.get(images.keeper[image])?.to ?? images.category[image]);
  movedHere = moves;
  images.keeper.forEach((keeper, image) => {
    const category = categoryOf(image);
    category.size++;
    if (keeper === image) category.members.push(image);
  });
  categories = { find: (id) => finals.get(id), standing: [...all.values()].filter((category) => !category.into) };
  categories.shown = categories.standing.filter((category) => category.size).sort((a, b) => b.size - a.size);
}

const wasMoved = (image) => movedHere.has(images.keeper[image]) || images.moved[image] === 1;
const isSuggested = (category) => !category.name && category.suggested.length > 0;
const nameOf = (category) => category.name || category.suggested[0] || `category_${String(category.parts[0]).padStart(3, "0")}`;
const confidenceOf = (image) => (wasMoved(image) ? 1 : images.confidence[image] / 1e4);

// In order of confidence. A person's word makes an image certain.
const membersOf = (category) => [...category.members.filter(wasMoved), ...category.members.filter((image) => !wasMoved(image))];

// The same choice as in members.py, which prepares the evidence for these images.
function showcase(category) {
  const placed = category.members.filter((image) => !wasMoved(image));
  const sure = placed.length - Math.min(RUN.limits.doubtful, Math.floor(placed.length / 3));
  const typical = [...placed.slice(0, Math.min(sure, RUN.limits.typical)), ...category.members.filter(wasMoved)];
  return { typical: typical.slice(0, RUN.limits.typical), doubtful: placed.slice(sure) };
}

// Pairs of a category and the strength of its link to this one, the strongest first.
function nearest(category) {
  const strengths = new Map();
  for (const [id, strength] of category.near) {
    const other = categories.find(id);
    if (other !== category && other.size) strengths.set(other, Math.max(strengths.get(other) ?? 0, strength));
  }
  return [...strengths].sort((a, b) => b[1] - a[1]);
}

// The content of edits.json. A category that holds none of the run's own is known by its name.
function editsFile() {
  const own = categories.standing.filter((category) => category.parts.length);
  const named = own.filter(({ name, was, parts }) => (parts.length > 1 ? name || was : name !== was));
  const destination = (category) => category.parts[0] ?? category.name;
  return {
    report: RUN.report,
    draft: draft.id,
    names: Object.fromEntries(named.map(({ parts, name }) => [parts[0], name])),
    merges: own.map(({ parts }) => parts).filter((parts) => parts.length > 1),
    moves: Object.fromEntries([...movedHere.values()].map(({ to, path }) => [path, destination(categories.find(to))])),
    ids: Object.fromEntries([...movedHere.values()].filter(({ id }) => id).map(({ path, id }) => [path, id])),
  };
}
