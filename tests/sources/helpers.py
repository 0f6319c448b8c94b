import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from distcat.features.decoding import looks_like_image
from distcat.sources.exclusions import Exclusions
from distcat.sources.reading import read_files
from distcat.sources.scanning import list_sources


def here(function, items):
    return [function(item) for item in items]


def listing(*sources, known=None, run_folder="/nowhere", spread=here, exclude=(), include_clutter=False):
    return list_sources(
        [str(source) for source in sources],
        spread=spread,
        known=None if known is None else known.drop(columns="address"),
        run_folder=str(run_folder),
        exclusions=Exclusions(exclude, include_clutter),
        is_image=looks_like_image,
    )


def contents(table, wanted=lambda head: True):
    return dict(zip(table["path"], read_files(table.to_dict("records"), wanted), strict=True))


def write(folder, *names):
    """Files that hold their own names."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode(errors="surrogateescape"))


def pack(path, members, compression=zipfile.ZIP_DEFLATED):
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, {".tar": "w", ".tgz": "w:gz"}.get(suffix, f"w:{suffix[1:]}")) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def save_parquet(path, columns, group_rows=None, metadata=None):
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=group_rows)
    return path
