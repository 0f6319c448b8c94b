import pytest

from distcat.features.decoding import looks_like_image
from distcat.features.unsupported import unsupported_reason


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"\0\0\0\x18ftypmp42\0\0\0\0isommp42", "video"),
        (b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "video"),
        (b"RIFF\x24\0\0\0AVI LIST", "video"),
        (b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81\x01", "video"),
        (b"\x47\x40\0\x10".ljust(188, b"\xff") * 6, "video"),
        (b"%PDF-1.7\n", "PDF"),
        (b"8BPS\0\x01\0\0", "PSD"),
        (b'<svg xmlns="http://www.w3.org/2000/svg">', "SVG"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- a > b -->\n<!DOCTYPE svg [<!ENTITY a "b">]>\n<svg>', "SVG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "PostScript"),
    ],
)
def test_the_kind_is_told_by_the_content(head, kind):
    assert not looks_like_image(head)
    assert unsupported_reason(head, ".jpg") == f"unsupported: {kind}"


@pytest.mark.parametrize(
    "head",
    [b"notes", b"<html><svg></svg></html>", b"\0\0\0\x18ftypM4A \0\0\0\0", b"RIFF\x24\0\0\0WAVE", b"<!--" * 1000],
)
def test_other_files_have_no_kind(head):
    assert unsupported_reason(head, "") == ""


def test_a_file_too_large_to_open_is_told_by_its_name():
    assert unsupported_reason(b"", ".mkv") == "unsupported: video"
