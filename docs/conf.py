"""Sphinx's settings. `make docs` builds the site."""

import sys
from pathlib import Path

import betahat

sys.path.insert(0, str(Path(__file__).parent))

project = "betahat"
release = betahat.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "reference_pages",
]

# Links to headings then work here as they do where the Markdown is read as it stands.
myst_heading_anchors = 3
# Dashes only. Quotes in the docstrings are code, to be typed as they are.
smartquotes_action = "D"
default_role = "code"
autodoc_typehints = "none"
autosummary_generate = False
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"betahat {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["site.css"]
