"""Sphinx's settings. The build uses no network, so there are no links to other projects' APIs."""

import sys
from pathlib import Path

import coexdbscan

sys.path.insert(0, str(Path(__file__).parent / "tools"))

project = "coexdbscan"
author = copyright = "The coexdbscan developers"
release = coexdbscan.__version__

extensions = [
    "job_keys",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
]
exclude_patterns = ["_build"]

# Headings get the anchors that a git host gives them, so one link works in both places.
myst_heading_anchors = 3
# Typographic dashes would change options such as --from in the commands' help.
smartquotes = False
default_role = "literal"

autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "sphinx_book_theme"
html_title = "coexdbscan"
html_theme_options = {"use_download_button": False, "navbar_persistent": []}
