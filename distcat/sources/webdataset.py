"""WebDataset: tar files in which the files of a sample share their name up to its first dot."""

import re

from distcat.sources.archives import Member

_SIDE_FILE = re.compile(
    r"\.(cls2?|class|id|index|inx|jso?n|te?xt|caption|transcript|xml|ya?ml|csv"
    r"|np[yz]|ten|tb|pkl|pickle|pyd|pth?|mp|msg|msgpack|cbor)(\.gz)?$",
    re.I,
)


def samples(members: list[Member]) -> list[Member]:
    """The members without their side files, and with the label of their `.cls`.

    A tar in which most files have no side file is no WebDataset, and comes back as it is.
    """
    visible = [member for member in members if _key(member.name)]
    sides = [member for member in visible if _is_side(member)]
    keys = [_key(member.name) for member in visible if not _is_side(member)]
    described = {_key(member.name) for member in sides}.intersection(keys)
    if not described or 2 * len(described) < len(set(keys)):
        return [member._replace(label="") for member in members]
    labels = {_stem(member.name): member.label for member in sides if member.label}
    return [
        member._replace(label=labels.get(_stem(member.name)) or labels.get(_key(member.name), ""))
        for member in members
        if not (_is_side(member) and _key(member.name) in described)
    ]


def _key(name: str) -> str:
    """Empty for a hidden file, which belongs to no sample."""
    folder, slash, base = name.rpartition("/")
    return "" if base.startswith(".") else folder + slash + base.partition(".")[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _is_side(member: Member) -> bool:
    return bool(_SIDE_FILE.search(member.name))
