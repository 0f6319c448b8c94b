"""Confirming a proposed copy against the two originals, on every page. This runs in the decoder's process."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
from PIL import Image, ImageChops

from distcat.features.pages import Page, pages
from distcat.methods import alignment, provenance
from distcat.methods.confirmation import density, exact_placement, margins, same_content
from distcat.methods.duplicates import KEEP_EITHER, Verdict
from distcat.methods.opencv import cv2

MAX_PIXELS = 70_000_000  # of a page, since two are held at once
SAME_SCALE = 1.02  # a ratio of resolutions under which neither picture is the finer


@dataclass(frozen=True)
class _Overlay:
    """A page, and the other file's turned to lie over it."""

    page: Page
    other: Image.Image
    placement: np.ndarray  # of the page in `other`

    @property
    def is_finer(self) -> bool:
        return density(self.page.image, self.other, self.placement) < 1 / SAME_SCALE

    @property
    def has_margin(self) -> bool:
        return margins(self.page.image, self.other, self.placement)[0]

    @cached_property
    def misfit(self) -> float:
        return provenance.misfit(self.page.image, self.page.steps, self.other, self.placement)


def confirm(first: bytes, second: bytes, turns: int, rough: np.ndarray) -> Verdict:
    """Which file may be kept in the other's place, given where the first lies in the second once that is turned.

    Files that show the same on their first page, or cannot be compared, are versions at least.
    """
    cv2.setNumThreads(1)  # each core already has a worker
    allowed = KEEP_EITHER
    try:
        for number, (a, b) in enumerate(zip_longest(pages(first, MAX_PIXELS), pages(second, MAX_PIXELS))):
            if a is None or b is None:
                return Verdict.VERSIONS
            found = _compare(a, b, turns, rough)
            if found is None:
                return Verdict.VERSIONS if number else Verdict.DIFFERENT
            allowed &= found
            if not allowed:
                return Verdict.VERSIONS
    except Exception:  # on damaged input the decoders raise nearly every built-in type
        return Verdict.VERSIONS
    return allowed


def _compare(a: Page, b: Page, turns: int, rough: np.ndarray) -> Verdict | None:
    """Which of two pages may be kept, perhaps neither. None where they show different things."""
    upright = _turned(b.image, turns)
    is_same_size = a.image.size == upright.size
    by_detail = KEEP_EITHER
    if is_same_size and _are_equal(a.image, upright):
        placement, preferred = alignment.UNMOVED, None
    elif is_same_size and _only_edits_differ(a, b):
        return None
    else:
        agreeing = (tried for tried in _placements(a.image, upright, rough) if same_content(a.image, upright, tried))
        if (found := next(agreeing, None)) is None:
            return None
        placement, back = found, alignment.turned(alignment.inverse(found), -turns)
        overlays = _Overlay(a, upright, placement), _Overlay(b, _turned(a.image, -turns), back)
        preferred, by_detail = _source(*overlays), _no_softer(*overlays)
    if a.alpha and b.alpha and not same_content(a.alpha, _turned(b.alpha, turns), placement):
        return None
    allowed = _verdict(_holds_the_rest(a, b), _holds_the_rest(b, a))
    if preferred is not None:
        return allowed & preferred & by_detail
    if allowed == KEEP_EITHER:
        allowed = _better(_condition(a), _condition(b))
    if allowed == KEEP_EITHER and by_detail != KEEP_EITHER:
        # The sharper may be a sharpened copy, which must not replace a less compressed original.
        allowed = _better(b.steps.mean(), a.steps.mean())
    return allowed & by_detail & _better(not a.is_damaged, not b.is_damaged)


def _are_equal(a: Image.Image, b: Image.Image) -> bool:
    if a.mode != b.mode:
        a, b = a.convert("RGB"), b.convert("RGB")
    return ImageChops.difference(a, b).getbbox() is None


def _only_edits_differ(a: Page, b: Page) -> bool:
    """Whether neither page shows a way to have lost anything, so that a changed pixel was changed on purpose."""
    return a.is_lossless and b.is_lossless and a.has_palette == b.has_palette and _less_compressed(a, b) is None


def _turned(image: Image.Image, turns: int) -> Image.Image:
    return image.rotate(90 * turns, expand=True) if turns else image


def _placements(a: Image.Image, b: Image.Image, rough: np.ndarray) -> Iterator[np.ndarray]:
    """Most copies are not cropped, and a page with few marks says little about where its edges lie."""
    if np.abs(rough - alignment.UNMOVED).max() < 0.01:
        yield alignment.UNMOVED
    placement = exact_placement(a, b, rough)
    if placement is not None:
        yield placement


def _source(a: _Overlay, b: _Overlay) -> Verdict | None:
    """The one that the other could be made from, perhaps neither. None where the pixels do not tell."""
    if a.has_margin or b.has_margin:
        return _verdict(_contains(a, b), _contains(b, a))
    if a.is_finer or b.is_finer:
        fine, coarse = (a, b) if a.is_finer else (b, a)
        is_enlarged = fine.misfit < provenance.FITS and fine.misfit < coarse.misfit
        return _verdict(a.is_finer != is_enlarged, b.is_finer != is_enlarged)
    misfits = a.misfit, b.misfit
    if min(misfits) < provenance.FITS <= max(misfits):
        return _better(*misfits)
    return _less_compressed(a.page, b.page)  # Either could be the source, or neither.


def _no_softer(a: _Overlay, b: _Overlay) -> Verdict:
    """Which may be kept for its detail: not one that is clearly softer than the other, however many pixels it has."""
    coarse, fine = (b, a) if a.is_finer else (a, b)
    gains = provenance.gains(coarse.page.image, coarse.other, coarse.placement)
    gain_a, gain_b = gains[::-1] if fine is a else gains
    return _verdict(not _is_sharper(b, a, gain_b), not _is_sharper(a, b, gain_a))


def _is_sharper(one: _Overlay, other: _Overlay, gain: float) -> bool:
    """Saving a JPEG again on the same grid of blocks rounds many of its coefficients up, which is no detail."""
    if gain <= provenance.SHARPER:
        return False
    return gain > provenance.REQUANTISED or one.is_finer or other.is_finer or one.misfit >= provenance.MAY_FIT


def _less_compressed(a: Page, b: Page) -> Verdict | None:
    """The one to keep, if the other has been a much poorer JPEG. Saving it again, in any format, does not mend that."""
    steps = provenance.coarseness(a.image), provenance.coarseness(b.image)
    return _better(-steps[0], -steps[1]) if max(steps) > max(2 * min(steps), provenance.POOR_STEP) else None


def _contains(whole: _Overlay, part: _Overlay) -> bool:
    """A crop may go only if it is no finer than the whole, or is an enlargement."""
    return not part.has_margin and (not part.is_finer or part.misfit < provenance.MAY_FIT)


def _holds_the_rest(kept: Page, extra: Page) -> bool:
    """Whether what the comparison of pixels does not see is in the kept page too."""
    return (
        extra.time in (None, kept.time)
        and extra.subsecond in (None, kept.subsecond)
        and extra.duration in (None, kept.duration)
        and extra.unseen in (b"", kept.unseen)
        and (kept.alpha is not None or extra.alpha is None)
    )


def _condition(page: Page) -> tuple[bool, ...]:
    """What decides where the pixels do not. The last holds for a JPEG, beside what it was converted to."""
    return not page.is_damaged, not page.has_palette, page.steps.max() > 1


def _better(first: float | tuple, second: float | tuple) -> Verdict:
    return _verdict(first >= second, second >= first)  # type: ignore[operator]


def _verdict(keep_first: bool, keep_second: bool) -> Verdict:
    return Verdict(Verdict.KEEP_FIRST * keep_first | Verdict.KEEP_SECOND * keep_second)
