// Zooming and dragging what lies in scrolling frames. Several frames move together.

const ZOOM_STEP = 1.5;

// `apply(zoom)` sizes each frame's only child. `fit()` is the zoom that shows it whole.
function zoomer(frames, { apply, fit, least, most, wheelNeedsKey }) {
  let zoom;

  // The point at these shares of the frames' width and height stays where it is.
  function zoomTo(wanted, across = 0.5, down = 0.5) {
    const held = frames.map((frame) => {
      const outer = frame.getBoundingClientRect(), inner = frame.firstChild.getBoundingClientRect();
      const x = outer.width * across, y = outer.height * down;
      return { frame, x, y, shareX: (outer.x + x - inner.x) / inner.width, shareY: (outer.y + y - inner.y) / inner.height };
    });
    apply(zoom = clamp(wanted, least(), most()));
    for (const { frame, x, y, shareX, shareY } of held) {
      const inner = frame.firstChild.getBoundingClientRect();
      frame.scrollTo(shareX * inner.width - x, shareY * inner.height - y);
    }
  }

  for (const frame of frames) {
    let dragged = 0, isLeading = false;
    function zoomAt(event, wanted) {
      const box = frame.getBoundingClientRect();
      zoomTo(wanted, (event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height);
    }
    frame.addEventListener("wheel", (event) => {
      if (wheelNeedsKey && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoomAt(event, zoom * ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1));
    }, { passive: false });
    frame.addEventListener("click", (event) => dragged > 4 && event.detail && event.preventDefault(), true);
    filled(frame, {
      dblclick: (event) => zoomAt(event, zoom > fit() ? fit() : fit() * ZOOM_STEP ** 2),
      dragstart: (event) => event.preventDefault(),
      pointerdown: () => { dragged = 0; },
      pointerenter: () => { isLeading = true; },
      pointerleave: () => { isLeading = false; },
      pointermove: (event) => {
        if (event.buttons !== 1 || event.pointerType !== "mouse") return; // A finger scrolls by itself.
        dragged += Math.hypot(event.movementX, event.movementY);
        frame.scrollBy(-event.movementX, -event.movementY);
      },
      scroll: () => {
        for (const other of frames.filter((other) => isLeading && other !== frame)) {
          other.scrollTo(frame.scrollLeft / frame.scrollWidth * other.scrollWidth, frame.scrollTop / frame.scrollHeight * other.scrollHeight);
        }
      },
    }, []);
  }

  const controls = html("span.actions", {},
    command("−", "-", () => zoomTo(zoom / ZOOM_STEP), { "aria-label": "Zoom out" }),
    command("+", "+", () => zoomTo(zoom * ZOOM_STEP), { "aria-label": "Zoom in" }),
    command("Fit", "0", () => zoomTo(fit())));
  return { controls, zoomTo };
}
