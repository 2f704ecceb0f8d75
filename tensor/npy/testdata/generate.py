"""Write the archives that the tests read. Run it in this folder."""

import zipfile
from typing import Any

import numpy as np  # type: ignore[import-not-found, unused-ignore]


def main() -> None:
    """Save 0..23 as a 2x3x4 array in each form, then the special cases."""
    count = np.arange(24).reshape(2, 3, 4)
    forms: dict[str, Any] = {}
    for code in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]:
        name = np.dtype(code).name
        forms[name] = count.astype("<" + code)
        forms[name + " big fortran"] = np.asfortranarray(count.astype(">" + code))
    np.savez_compressed("forms.npz", **forms)
    with zipfile.ZipFile("forms.npz", "a", zipfile.ZIP_DEFLATED) as archive:
        for major in (2, 3):
            with archive.open(f"float32 version {major}.npy", "w") as entry:
                np.lib.format.write_array(entry, count.astype("<f4"), version=(major, 0))
    special: dict[str, Any] = {
        "scalar": np.float64(2.5),
        "empty": np.zeros((0, 3), "f4"),
        "mask/\u8f93\u5165:0": np.array([True, False]),
    }
    np.savez("special.npz", **special)
    np.savez_compressed(
        "refused.npz",
        objects=np.array([{}], dtype=object),
        strings=np.array(["a"]),
        structured=np.zeros(1, [("shape", "f4", (2,))]),
        complex=np.zeros(1, "c8"),
        supported=np.zeros(1, "M8[s]"),
        bfloat16=np.zeros(1, "V2"),
    )


if __name__ == "__main__":
    main()
