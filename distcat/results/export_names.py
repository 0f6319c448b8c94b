"""What an export's files are called, and moving an earlier export's files to where they now belong."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from distcat.errors import UsageError
from distcat.results.export_folder import CODED, PENDING, ExportFolder, folded, is_image_name, stem_of

_WAITING = ".moving"  # no file's own name, which never starts with a dot


def rearrange(out: ExportFolder, plan: pd.DataFrame, is_spare: Callable[[str], bool]) -> pd.DataFrame:
    """Returns the rows that are still to be written, each with its `stem`.

    Only links are ever removed, and files whose name `is_spare`.
    """
    stale = _stale(out, plan, is_spare)
    stems = _stems(out, plan)
    targets = dict(zip(plan["code"], plan["folder"] + "/" + stems, strict=True))
    for name in stale:
        out.remove(name)
    if out.folder.is_local:
        out.respell(plan["folder"].unique())
    # A file whose name another is about to take waits under its code.
    takers = {folded(target): code for code, target in targets.items()}
    in_the_way = [name for name, code in out.codes.items() if takers.get(folded(stem_of(name)), code) != code]
    for name in in_the_way:
        out.move(name, f"{posixpath.dirname(name)}/{_WAITING}~{out.codes[name]}{posixpath.splitext(name)[1]}")
    moves = {name: targets[code] + posixpath.splitext(name)[1] for name, code in out.codes.items()}
    missing = plan.assign(stem=stems)[~plan["code"].isin(set(out.codes.values()))]
    pending = {targets[code] + PENDING: code for code in missing["code"]}
    out.record(pending | {target: out.codes[name] for name, target in moves.items()})
    for name, target in moves.items():
        if target not in out.codes:
            out.move(name, target)
        elif name != target and not out.folder.is_local and out.folder.read(name) == out.folder.read(target):
            out.remove(name)  # A bucket moves by copying and deleting, and was stopped in between.
    return missing


def _stale(out: ExportFolder, plan: pd.DataFrame, is_spare: Callable[[str], bool]) -> list[str]:
    """Links and spare files that no longer belong. Raises where a copy does not, or a link would be written through."""
    folder, stale = out.folder, []
    for name in plan["folder"].unique() if folder.is_local else ():
        if out.leads_elsewhere(name):
            raise UsageError(f"{folder}/{name} is a link, which may lead out of {folder}. Remove the link.")
    as_link = dict(zip(plan["code"], plan["link"], strict=True))
    for name, code in out.codes.items():
        path = out.path(name)
        if folder.is_local and Path(path).is_symlink() and not (as_link.get(code) and os.path.exists(path)):  # noqa: PTH110 (Path's raises without permission)
            stale.append(name)
        elif code not in as_link:
            if not is_spare(name):
                raise UsageError(
                    f"{folder} holds copied, converted or edited files that this export leaves out (such as {name}), "
                    "and distcat deletes no image that may be the only one. Export to a new folder, or delete them."
                )
            stale.append(name)
    return stale


def _stems(out: ExportFolder, plan: pd.DataFrame) -> pd.Series:
    """Each file's name without its suffix: its own, with its code where that is shared. An earlier name stays."""
    earlier = {code: stem_of(name) for name, code in out.codes.items()}
    places = [f"{folder}/{own}" for folder, own in zip(plan["folder"], plan["own"], strict=True)]
    users = Counter(map(folded, [*places, *(stem_of(name) for name in out.others if is_image_name(name))]))
    stems = []
    for place, own, code in zip(places, plan["own"], plan["code"], strict=True):
        before = earlier.get(code, "")
        if (coded := CODED.fullmatch(before)) and posixpath.basename(coded[1]) != _WAITING:
            stems.append(posixpath.basename(before))
        elif before == place or (users[folded(place)] == 1 and not CODED.fullmatch(own)):
            stems.append(own)
        else:
            stems.append(f"{own}~{code}")
    return pd.Series(stems, plan.index, dtype=str)
