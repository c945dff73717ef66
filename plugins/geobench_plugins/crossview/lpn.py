"""The baseline of University-1652 (Zheng, Wei and Yang, ACM Multimedia 2020), and LPN, which builds on it.

LPN: Each Part Matters: Local Patterns Facilitate Cross-View Geo-Localization (Wang et al., IEEE TCSVT 2021).
"""

from geobench_plugins.crossview.sdpl import PartMethod


class Instance(PartMethod):
    """One head on the whole map's mean, trained to tell the training places apart in both views."""

    version = 1
    defaults = {
        "last_stride": 1,
        "partition": "rings",
        "rings": 1,
        "pooling": "mean",
        "fusion": "none",
        "decay_at": (80,),
    }

    @property
    def departures(self) -> list[str]:
        return ["street and Google images, which the recipe also trains on, are not used"]


class Lpn(Instance):
    """The instance-loss baseline with a head for each of four square rings."""

    version = 1
    defaults = {**Instance.defaults, "rings": 4, "geometry": "released", "lr": 1e-3}
