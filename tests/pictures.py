"""Image files of every kind, made from arrays."""

import io
import zlib

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def paged(images, form, **options):
    return saved(images[0], form, save_all=True, append_images=images[1:], **options)


def resaved(content, form="PNG", **options):
    return saved(Image.open(io.BytesIO(content)), form, **options)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def taken(time, subsecond=None):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    if subsecond is not None:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.SubsecTimeOriginal] = subsecond
    return exif.tobytes()


def with_chunk(png, kind, content, *, sound=True, last=False):
    chunk = len(content).to_bytes(4) + kind + content + (zlib.crc32(kind + content) ^ (not sound)).to_bytes(4)
    place = -12 if last else 33
    return png[:place] + chunk + png[place:]


def dng(image, preview=None, orientation=1):
    """A Bayer mosaic of an sRGB picture, below a first page that is a thumbnail or the given preview."""
    linear = (np.asarray(image) / 255) ** 2.2
    rows, columns = np.indices(linear.shape[:2])
    mosaic = (linear[rows, columns, rows % 2 + columns % 2] * 65535).astype(np.uint16)
    xyz_to_srgb = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570]
    camera = [
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Generated"),
        (50721, "2i", 9, [part for value in xyz_to_srgb for part in (round(value * 10_000), 10_000)]),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    first = np.asarray(preview or ImageOps.contain(image, (64, 64)))
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(first, subifds=1, subfiletype=1, extratags=camera, metadata=None, rowsperstrip=len(first))
        writer.write(
            mosaic, photometric="cfa", subfiletype=0, extratags=pattern, metadata=None, rowsperstrip=len(mosaic)
        )
    return file.getvalue()
