// The full-window view of one image of a list, with zoom, and with what is known of it.

const DEEPEST_ZOOM = 4; // screen pixels for one of the image's

const sizeOf = ({ width, height, bytes }) => [
  width ? `${width} × ${height}` : "No picture",
  bytes > 0 && (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`),
].filter(Boolean).join(" · ");

// The thumbnail, until the original has come.
function stage(image, known, label) {
  const picture = html("img", { alt: fileName(known.path), draggable: "false" }), remark = html("span.remark");
  const frame = html("div.stage", { tabindex: 0, role: "group", "aria-label": "The picture" }, picture);
  const node = html("figure", {}, frame, html("figcaption", {},
    label && html("b", {}, `${label}: `), label && html("bdi", {}, `${fileName(known.path)} · ${sizeOf(known)} `), remark));
  (async () => {
    picture.src = await source.thumbnail(image);
    if (!known.width) return;
    const url = await source.original(image), original = new Image();
    const hasCome = url && await new Promise((resolve) => {
      Object.assign(original, { onload: () => resolve(true), onerror: () => resolve(false), src: url });
    });
    if (hasCome) picture.replaceWith(filled(original, { alt: picture.alt, class: "original", style: picture.style.cssText }, []));
    else remark.textContent = `This is the thumbnail. ${await source.whyNoOriginal(url)}`;
  })();
  return { node, frame, width: known.width || 1, height: known.height || 1 };
}

// Zoom 1 fits each picture to its frame.
function zoomed(stages) {
  const fitting = ({ frame, width, height }) => Math.min(frame.offsetWidth / width, frame.offsetHeight / height);
  const apply = (zoom) => stages.forEach((one) => {
    const scale = zoom * fitting(one);
    one.frame.firstChild.style.cssText = `width: ${Math.floor(one.width * scale)}px; height: ${Math.floor(one.height * scale)}px`;
  });
  const most = () => Math.max(DEEPEST_ZOOM / fitting(stages[0]), DEEPEST_ZOOM);
  return zoomer(stages.map((one) => one.frame), { apply, fit: () => 1, least: () => 1, most });
}

function factsOf(image, known) {
  const keeper = images.keeper[image], copies = copiesOf.get(keeper)?.length;
  const facts = {
    Size: sizeOf(known),
    Category: [categoryLink(categoryOf(image)), isDiscarded(image) && ", discarded"],
    Confidence: wasMoved(image) ? "placed by you" : share(confidenceOf(image)),
    "Outlier score": share(outlierScoreOf(image)),
    ...(copies && { Copies: link(`#copies/${keeper}`, `${figure(copies + 1)}; this is ${kindOfCopy(image).toLowerCase()}`) }),
  };
  return html("dl", {}, Object.entries(facts).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

// What to compare it with, and what that is called.
function counterpart(image) {
  if (images.keeper[image] !== image) return [images.keeper[image], "To keep"];
  if (["copies", "duplicates"].includes(route().view)) return [copiesOf.get(image)[0], kindOfCopy(copiesOf.get(image)[0])];
  return [images.match[image], "Best match"];
}

function view(list, start, { isBeside = false, onSelect, onClose } = {}) {
  const dialog = byId("viewer");
  let at = start, zoom;

  async function show(wanted) {
    const image = list[at = clamp(wanted, 0, list.length - 1)], [other, otherLabel] = counterpart(image);
    const isPair = isBeside && other >= 0, [known, otherKnown] = await Promise.all([details(image), isPair && details(other)]);
    if (image !== list[at] || !dialog.open) return;
    const label = isPair && (otherLabel === "Best match" ? "This image" : kindOfCopy(image));
    const stages = [stage(image, known, label), ...(isPair ? [stage(other, otherKnown, otherLabel)] : [])];
    const next = () => image === list[at] && show(at + 1);
    const focused = document.activeElement.dataset.key;
    zoom = zoomed(stages);
    dialog.replaceChildren(
      html("div.bar", {},
        html("h2.name", {}, html("bdi", {}, fileName(known.path))), html("span.quiet.grow", {}, `${figure(at + 1)} of ${figure(list.length)}`),
        html("span.actions", {},
          command("‹", "ArrowLeft", () => show(at - 1), { "aria-label": "Previous image", disabled: at === 0 }),
          command("›", "ArrowRight", () => show(at + 1), { "aria-label": "Next image", disabled: at === list.length - 1 })),
        zoom.controls,
        command("Side by side", "b", () => { isBeside = !isBeside; show(at); }, { "aria-pressed": String(isPair), disabled: other < 0 }),
        button("Close", () => dialog.close(), { title: "Key: Esc" })),
      html("div.stages", {}, stages.map((one) => one.node)),
      html("div.inspector", {},
        html("div.toolbar", {}, onSelect && selectButton(image),
          imageCommands(() => [image], { areDiscarded: isDiscarded(image), hasCopies: copiesAmong([image]) > 0, then: next }),
          likeCommand(() => image)),
        html("code", {}, known.path), factsOf(image, known), whyFigure(images.keeper[image]), linesSwitch()));
    zoom.zoomTo(1);
    (keyed(dialog, focused) ?? dialog).focus();
  }

  function selectButton(image) {
    const toggle = command("Select", "Space", () => { onSelect(image); mark(); });
    const mark = () => toggle.setAttribute("aria-pressed", selection.has(image));
    mark();
    return toggle;
  }

  Object.assign(dialog, { tabIndex: -1, onclose: () => dialog.open || onClose?.(list[at]), redraw: () => show(at) });
  onresize = () => dialog.open && zoom?.zoomTo(1);
  dialog.replaceChildren();
  dialog.showModal();
  show(at);
}
