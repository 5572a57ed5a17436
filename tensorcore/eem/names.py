"""What the names of files and samples say about them."""

import re
from pathlib import PurePath

_DATE = r"(?:[\W\d_]|jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)*"
_BLANK = re.compile(
    r"(?<!sample - )blanks?(?![a-z]|[\W_]*(sub|corr))"
    rf"|^{_DATE}(blk|blanc|nano(pure)?|mq|milli.?q|ultra.?pure|solvent)([\W_]*w(ater)?)?{_DATE}$"
    r"|^(water|h2o)$|(?-i:BEM)$",
    re.IGNORECASE,
)
_ABSORBANCE = re.compile(r"(?<![a-z])(abs(or[bp][a-z]*)?|uv.?vis)(?![a-z])|(?-i:ABS$|Abs\b)", re.I)
_CORRECTION = re.compile(r"(?<![a-z])(e?[mx])?corr?(s|ect|ections?)?(?![a-z])|^[mx]c\d", re.I)
_CURVES = {
    "emission": re.compile(r"(?<![a-z])(e?mcor|em(ission)?(?![a-z])|mc\d)", re.IGNORECASE),
    "excitation": re.compile(r"(?<![a-z])(e?xcor|ex(c|citation)?(?![a-z])|xc\d)", re.IGNORECASE),
}
_KIND = re.compile(
    r" - (waterfall|abs spectra|sample - blank|processed).*|(?-i:ABS|[BPS]EM)$"
    r"|[\W_]+(abs|absorbance|uv(.?vis)?|eem|blank)$|^(abs|absorbance|uv(.?vis)?|eem|blank)[\W_]+",
    re.IGNORECASE,
)
_PROCESSED = {
    "blank": re.compile(r"PEM$|(?i:sample - blank|processed graph|blank[\W_]*(sub|corr))"),
    "inner filter": re.compile(r"PEM$|(?<![A-Za-z])IFE(?![A-Za-z])"),
}


def _says(pattern: re.Pattern[str], name: str) -> bool:
    return any(pattern.search(part) for part in PurePath(name).parts)


def is_blank(name: object) -> bool:
    *folders, last = str(name).split("/")
    return bool(_BLANK.search(last)) or any(part.lower() in ("blank", "blanks") for part in folders)


def is_absorbance(name: str) -> bool:
    return _says(_ABSORBANCE, name)


def is_correction(name: str) -> bool:
    return _says(_CORRECTION, name)


def corrected_axis(name: str) -> str | None:
    """Whether a correction curve is for the "emission" or the "excitation", if its name tells."""
    axes = [axis for axis, pattern in _CURVES.items() if _says(pattern, name)]
    return axes[0] if len(axes) == 1 else None


def processed(name: str) -> set[str]:
    """The corrections that a file's name says were made before it was saved."""
    return {step for step, pattern in _PROCESSED.items() if pattern.search(name)}


def sample_key(name: object) -> str:
    """What the files of one sample share: the name less its folder and the kind of measurement."""
    return _KIND.sub("", str(name).rpartition("/")[2]).strip().casefold()


def natural_order(name: object) -> list[str]:
    """A key by which sample2 comes before sample10."""
    return [
        part.zfill(20) if part.isdigit() else part
        for part in re.split(r"(\d+)", str(name).casefold())
    ]


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
