"""OpenCV, checked. Its builds on PyPI share one folder, so installing or removing any of them damages the others."""

from distcat.errors import DistcatError

__all__ = ["cv2", "require_contrib"]

_REMEDY = (
    "Run `pip uninstall -y opencv-python opencv-python-headless opencv-contrib-python opencv-contrib-python-headless` "
    "and then `pip install opencv-contrib-python-headless`, wherever the driver and the workers run."
)

try:
    import cv2
    from cv2 import resize  # noqa: F401 (An uninstalled build leaves a folder that imports as an empty package.)
except ImportError as error:
    raise DistcatError(
        f"OpenCV cannot be loaded ({error}). Most likely, installing or removing another OpenCV package has replaced "
        f"the one that distcat needs. {_REMEDY}"
    ) from error


def require_contrib(name: str) -> None:
    """`name` is a detector or descriptor of xfeatures2d, whose folder another build leaves behind with no classes."""
    if not hasattr(getattr(cv2, "xfeatures2d", None), "FREAK"):
        raise DistcatError(
            f"{name} needs OpenCV's contrib modules, and another OpenCV package has replaced them. {_REMEDY}"
        )
