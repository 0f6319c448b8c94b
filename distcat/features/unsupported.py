"""Files that hold pictures in a form that distcat does not read, by kind."""

import re

PREFIX = "unsupported: "

_XML_PROLOGUE = rb"(?:\s|<\?[^>]*+>|<!--(?:(?!-->).)*+-->|<!DOCTYPE(?:[^>\[]|\[[^\]]*+\])*+>)*+"
_KINDS = {
    "PDF": rb"%PDF-",
    "PSD": rb"8BPS\0[\x01\x02]",
    "SVG": rb"(?:\xef\xbb\xbf)?" + _XML_PROLOGUE + rb"<(?:svg:)?svg[\s>]",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "XCF": rb"gimp xcf ",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  = ",
    "icon": rb"\0\0\x01\0[^\0]\0...\0[\0\x01]\0|icns\0",
    "video": b"|".join(
        [
            rb".{4}ftyp(?!M4[ABP] )",  # MP4 and its kin, but for sound alone
            rb"\0...(?:moov|mdat|wide)",  # older QuickTime
            rb"RIFF.{4}AVI ",
            rb"\x1a\x45\xdf\xa3",  # Matroska and WebM
            rb"\0\0\x01[\xba\xb3]",  # MPEG program streams
            rb"\x47[\x40\x1f].{186}(?:\x47.{187}){4}|.{4}\x47[\x40\x1f].{190}(?:\x47.{191}){4}",  # transport streams
            rb"FLV\x01",
            rb"OggS.{24}\x80theora",
        ]
    ),
}
_PATTERNS = {kind: re.compile(pattern, re.DOTALL) for kind, pattern in _KINDS.items()}
# For files too large to be opened at all, and kinds whose first bytes do not tell.
_SUFFIXES = {
    "video": "3g2 3gp avi dv flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv vob webm wmv",
    "PDF": "pdf",
    "PSD": "psd psb",
    "SVG": "svg svgz",
    "TGA": "tga",
}
_BY_SUFFIX = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def unsupported_reason(head: bytes, suffix: str) -> str:
    """Such as "unsupported: video", or "" for any other file. `head` is the start of one that is no supported image."""
    kind = next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head[:4096])), _BY_SUFFIX.get(suffix))
    return PREFIX + kind if kind else ""
