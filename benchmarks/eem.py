"""Reading and correcting a folder of fluorescence matrices."""

import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorcore as tc

from .real_data import SHARED
from .timing import table, timed, times_sign

COUNT = 500
CASES = [
    ("plain", "plain/eems/d423sf.csv", "plain/eems/dblank_di25se06.csv"),
    ("Cary", "cary/sample1.csv", "cary/nano.csv"),
    ("Hitachi", "hitachi/hitachi1.TXT", None),
    ("Aqualog", "aqualog/sample4.dat", None),
]


def folders():
    rows = []
    for name, sample, blank in CASES:
        source = SHARED / "eem" / sample
        if not source.exists():
            print(f"skipping {name}: there is no {source}", file=sys.stderr)
            continue
        with TemporaryDirectory() as folder:
            for k in range(COUNT):
                shutil.copyfile(source, Path(folder, f"sample{k}{source.suffix}"))
            if blank:
                shutil.copyfile(SHARED / "eem" / blank, Path(folder, "blank.csv"))
            eems, reading = timed(partial(tc.eem.read, folder))
            _, preparing = timed(partial(tc.eem.prepare, folder))
        size = f"{COUNT * source.stat().st_size / 1e6:.0f} MB"
        rows.append([name, times_sign(eems.shape[1:]), size, reading, preparing])
    header = ["export", "matrix", "text", "`read`", "`prepare`"]
    return table(f"A folder of {COUNT} fluorescence matrices", header, rows)
