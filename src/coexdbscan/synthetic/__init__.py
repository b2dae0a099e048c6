"""Seeded data with known truth, for the demo, the notebooks, the tests and the benchmarks."""

from coexdbscan.synthetic.archive import write_archive, write_demo
from coexdbscan.synthetic.fields import (
    SCENES_WITH_BORDERS,
    SCENES_WITHOUT_BORDERS,
    correlated_scene,
    smooth_field,
)
from coexdbscan.synthetic.mission import Mission
from coexdbscan.synthetic.paper import paper_data
from coexdbscan.synthetic.plumes import write_plumes
from coexdbscan.synthetic.regimes import grid_regimes, touching_masses
from coexdbscan.synthetic.scene import Event, scene_events

__all__ = [
    "SCENES_WITHOUT_BORDERS",
    "SCENES_WITH_BORDERS",
    "Event",
    "Mission",
    "correlated_scene",
    "grid_regimes",
    "paper_data",
    "scene_events",
    "smooth_field",
    "touching_masses",
    "write_archive",
    "write_demo",
    "write_plumes",
]
