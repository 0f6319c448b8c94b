// The categories as the run has them, under some further edits. An edit is one of:
//   {kind: "rename", category, name}      {kind: "merge", category, into}      {kind: "takeBack", edit}
//   {kind: "move", ids, to, name}         where `to` is negative for a category that it makes, with that name
//   {kind: "split", category, parts}      each part a new category: {number, ids}
//   {kind: "keep" | "discard" | "restore", ids}

const MOVED = 1, DISCARDED = 2; // bits of `marks`, as in columns.py
let placement; // The run's own `category`, `confidence` and `marks` of each image.
let edited, categories;

const newCategory = (id, fields) => ({ id, name: "", was: "", near: [], suggested: [], numbers: [id], ...fields });
const final = (category) => (category?.into ? final(category.into) : category);
const keepersOf = (ids) => ids.filter((id) => imageWithId.has(id)).map((id) => [images.keeper[imageWithId.get(id)], id]);
const idsIn = (edit) => edit.ids ?? edit.parts?.flatMap((part) => part.ids) ?? [];

// Each takes a category for whatever it has been merged into, so edits from two tabs fit in any order.
const EDITS = {
  rename({ all }, { category, name }) {
    final(all.get(category)).name = name;
  },
  merge({ all }, edit) {
    const category = final(all.get(edit.category)), into = final(all.get(edit.into));
    if (category === into) return;
    category.into = into;
    into.name ||= category.name;
    into.numbers = [...into.numbers, ...category.numbers];
    into.near = [...into.near, ...category.near];
  },
  move(state, { ids, to, name }) {
    if (!state.all.has(to)) state.all.set(to, newCategory(to, { name, numbers: [] }));
    for (const [image] of keepersOf(ids)) state.home[image] = to;
    EDITS.keep(state, { ids });
  },
  keep({ marks, moves }, { ids }) {
    for (const [image, id] of keepersOf(ids)) {
      marks[image] |= MOVED;
      moves.set(image, id);
    }
  },
  split({ all, home, partOf }, { parts }) {
    for (const { number, ids } of parts) {
      all.set(number, newCategory(number));
      for (const [image, id] of keepersOf(ids)) partOf.set(image, { number: (home[image] = number), id });
    }
  },
  discard({ marks, discards }, { ids, kind }) {
    for (const [image, id] of keepersOf(ids)) {
      marks[image] = kind === "discard" ? marks[image] | DISCARDED : marks[image] & ~DISCARDED;
      discards.set(image, id);
    }
  },
  restore: (state, edit) => EDITS.discard(state, edit),
  takeBack({ takenBack }, { edit }) {
    takenBack.add(edit);
  },
};

// A category's `members` are its copies to keep, and its `size` counts all copies. Neither has discarded images.
// Its `numbers` are those of the categories that were merged to make it.
function replay(edits) {
  const all = new Map(RUN.categories.map(([id, name, near, suggested]) => [id, newCategory(id, { name, was: name, near, suggested })]));
  edited = {
    all, home: placement.category.slice(), marks: placement.marks.slice(),
    moves: new Map(), partOf: new Map(), discards: new Map(), takenBack: new Set(),
  };
  for (const edit of edits) EDITS[edit.kind](edited, edit);
  for (const category of all.values()) Object.assign(category, { members: [], size: 0, discarded: 0 });
  const finals = new Map([...all].map(([id, category]) => [id, final(category)]));
  images.keeper.forEach((keeper, image) => {
    const category = finals.get(edited.home[keeper]);
    if (edited.marks[keeper] & DISCARDED) return category.discarded++;
    category.size++;
    if (keeper === image) category.members.push(image);
  });
  // One that has been emptied is gone, and its name is free.
  const standing = [...all.values()].filter((category) => !category.into && category.size + category.discarded);
  const shown = standing.filter((category) => category.size).sort((a, b) => b.size - a.size);
  categories = { find: (id) => finals.get(id), standing, shown };
}

const categoryOf = (image) => categories.find(edited.home[images.keeper[image]]);
const wasMoved = (image) => (edited.marks[images.keeper[image]] & MOVED) > 0;
const isDiscarded = (image) => (edited.marks[images.keeper[image]] & DISCARDED) > 0;
const confidenceOf = (image) => (wasMoved(image) ? 1 : placement.confidence[image] / 1e4);
const outlierScoreOf = (image) => images.outlier[image] / 1e4;
const copiesAmong = (list) => list.reduce((sum, image) => sum + (copiesOf.get(images.keeper[image])?.length ?? 0), 0);
const keptCopies = () => images.keeper.filter((keeper, image) => keeper === image);

const isSuggested = (category) => !category.name && category.suggested.length > 0;
const nameOf = (category) => category.name || category.suggested[0] || `category_${String(category.numbers[0]).padStart(3, "0")}`;
const withName = (name) => categories.standing.find((category) => nameOf(category).toLowerCase() === name.toLowerCase());
const categoryLink = (category) => (category.size ? link(`#category/${category.id}`, html("bdi", {}, nameOf(category))) : html("bdi", {}, nameOf(category)));

const surestFirst = (a, b) => placement.confidence[b] - placement.confidence[a] || images.outlier[a] - images.outlier[b] || a - b;

// The members that a person placed, whose word makes them certain, and the others in order of confidence.
function ranked(category) {
  category.ranked ??= Map.groupBy(category.members.sort(surestFirst), wasMoved);
  return { moved: category.ranked.get(true) ?? [], placed: category.ranked.get(false) ?? [] };
}

// The same choice as in members.py, which prepares the evidence for these images.
function showcase(category) {
  const { moved, placed } = ranked(category), { typical, doubtful } = RUN.limits;
  const sure = placed.length - Math.min(doubtful, Math.floor(placed.length / 3));
  return { typical: [...placed.slice(0, Math.min(sure, typical)), ...moved.slice(0, typical)].slice(0, typical), doubtful: placed.slice(sure) };
}

// Pairs of a category and the strength of its link to this one, the strongest first.
function nearest(category) {
  const strengths = new Map();
  for (const [id, strength] of category.near) {
    const other = categories.find(id);
    if (other !== category && other?.size) strengths.set(other, Math.max(strengths.get(other) ?? 0, strength));
  }
  return [...strengths].sort((a, b) => b[1] - a[1]);
}

// With the numbers of the categories that it makes, which are new to the edits that have been replayed.
function numbered(edit) {
  const ids = [...edited.all.keys()], next = Math.max(RUN.nextNumber, ...ids.map((id) => id + 1));
  if (edit.kind === "split") return { ...edit, parts: edit.parts.map((part, at) => ({ ...part, number: next + at })) };
  if (edit.kind === "move") return { ...edit, to: edit.to ?? withName(edit.name)?.id ?? Math.min(0, ...ids) - 1 };
  return edit;
}

// The replayed edits as edits.json has them. A category that holds none of the run's own is known by its name.
function editsFile() {
  const own = categories.standing.filter((category) => category.numbers.length);
  const named = own.filter(({ name, was, numbers }) => (numbers.length > 1 ? name || was : name !== was));
  const destination = (category) => category.numbers[0] ?? category.name;
  const parts = Object.fromEntries([...edited.all.keys()].filter((id) => id >= RUN.nextNumber).map((id) => [id, []]));
  for (const { number, id } of edited.partOf.values()) parts[number].push(`id:${id}`);
  const changed = [...edited.discards].filter(([image]) => (edited.marks[image] ^ placement.marks[image]) & DISCARDED);
  return {
    names: Object.fromEntries(named.map(({ numbers, name }) => [numbers[0], name])),
    merges: own.map(({ numbers }) => numbers).filter((numbers) => numbers.length > 1),
    moves: Object.fromEntries([...edited.moves].map(([image, id]) => [`id:${id}`, destination(categoryOf(image))])),
    parts,
    discard: changed.filter(([image]) => isDiscarded(image)).map(([, id]) => `id:${id}`),
    restore: changed.filter(([image]) => !isDiscarded(image)).map(([, id]) => `id:${id}`),
    take_back: [...edited.takenBack],
  };
}
