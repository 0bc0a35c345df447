"""Writes data.h5, the file that the README's examples use: a made-up diffraction experiment."""

import h5py
import numpy as np

FRAMES = 40
# Unlike the newer generators, this one gives the same numbers in every version of NumPy.
random = np.random.RandomState(0)
kelvin = np.linspace(280, 475, FRAMES)
y, x = np.ogrid[-96:96, -128:384]
radius = np.hypot(x, y)

with h5py.File("data.h5", "x") as file:
    file["notes"] = "A powder, heated in steps of 5 K.\n"
    file["scan/temperature"] = kelvin
    file["scan/temperature"].attrs["units"] = "K"
    frames = file.create_dataset(
        "scan/data", (FRAMES, *radius.shape), "u2", chunks=(1, *radius.shape), compression="gzip"
    )
    frames.attrs["units"] = "counts"
    for index, temperature in enumerate(kelvin):
        # The rings of a cubic crystal, which shrink as it expands.
        rings = np.sqrt([1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 16]) * (100 - temperature / 40)
        peaks = sum(np.exp(-(((radius - ring) / 2) ** 2)) for ring in rings)
        frames[index] = random.poisson(
            (4 + 300 * peaks) * np.exp(-radius / 150) + 500 / (1 + radius)
        )
    events = np.empty(1000, [("seconds", "f8"), ("keV", "f4"), ("detector", "S5")])
    events["seconds"] = random.exponential(0.4, len(events)).cumsum().round(3)
    events["keV"] = random.normal(17.4, 0.2, len(events)).round(2)
    events["detector"] = random.choice([b"north", b"south"], len(events))
    file["events"] = events
