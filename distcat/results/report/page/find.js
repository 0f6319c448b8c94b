// Views that list the images which answer a question: by path and, under `distcat review`, by words or by likeness.

const answers = new Map(); // By address, so that coming back and editing leave a list as it was.
const HELD_ANSWERS = 20;

function otherSearches(text, categoriesFound) {
  const looksLikePath = /[/\\._]|\d\d/.test(text), argument = encodeURIComponent(text.toWellFormed());
  const byPath = html("a.chip.plain", { href: `#path/${argument}` }, "Images with this in their path");
  const byWords = source.isLive && html("a.chip.plain", { href: `#words/${argument}` }, "Images that these words describe");
  return html("div.near", {}, html("span.quiet", {}, `${counted(categoriesFound, "category has", "categories have")} such a name.`),
    looksLikePath ? [byPath, byWords] : [byWords, byPath]);
}

// `question(isWanted)` gives images, or a part of a page to show in their place.
function answerView(title, about, question, order, { controls, captionOf = inCategory, isOpen = () => true } = {}) {
  const { address } = route();
  if (!answers.has(address)) {
    const asking = quiet("Looking…"), isWanted = () => route().address === address;
    answers.set(address, asking);
    if (answers.size > HELD_ANSWERS) answers.delete(answers.keys().next().value);
    question(isWanted).catch((error) => quiet(error.message, " ", button("Try again", askAgain))).then((answer) => {
      if (!isWanted()) return answers.delete(address);
      answers.set(address, answer);
      refresh();
    });
  }
  const answer = answers.get(address);
  if (!Array.isArray(answer)) return [heading(title, about), answer];
  const list = answer.filter((image) => !isDiscarded(image) && isOpen(image)), discarded = answer.filter(isDiscarded).length;
  return [heading(title, about, controls),
    discarded > 0 && quiet(link("#discarded", counted(discarded, "more is discarded", "more are discarded")), "."),
    list.length ? gallery(list, `${counted(list.length, "image")}, ${order}`, { captionOf }) : quiet("No image to show.")];
}

function askAgain() {
  answers.delete(route().address);
  render();
}

const fileCaption = (image) => whenFree(html("bdi"), async (node) => { node.textContent = fileName((await details(image)).path); });

const pathView = (text) =>
  answerView(`“${text}”`, "Images with this in their path.", (isWanted) => source.withPath(text, isWanted), "in order of path", { captionOf: fileCaption });

function wordsView(text) {
  async function prepare() {
    offer.replaceChildren(quiet("Preparing the search. The terminal shows how far it is, and edits wait until it is done."));
    try {
      await ask("prepare-words");
      for (const address of answers.keys()) if (address.startsWith("words/")) answers.delete(address);
      refresh();
    } catch (error) {
      offer.replaceChildren(quiet(error.message, " ", button("Try again", prepare)));
    }
  }
  const offer = html("div", {},
    html("p", {}, "The first search of a run takes minutes, and downloads an image-text model (813 MB) if this machine lacks it."),
    button("Prepare the search", prepare, { class: "primary" }));
  return answerView(`“${text}”`, "The images that these words describe best.", async () => await ask("words", { text }) ?? offer, "the best first");
}

function likeView(number) {
  const image = Number(number);
  if (images.row[image] === undefined) return null;
  const question = async () => [image, ...await ask("like", { image })];
  return answerView("More like this", "The first is the image itself.", question, "the most alike first");
}

const labelView = () => answerView("To label",
  ["Doubtful images that each stand for many. Move them, or keep them where they are: ", html("code", {}, "distcat classify --use-moves"), " learns from both."],
  () => ask("to-label"), "the most useful first", { controls: button("Choose others", askAgain), isOpen: (image) => !wasMoved(image) });
