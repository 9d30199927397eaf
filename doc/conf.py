"""Settings for the manual: sphinx-build -W doc doc/_build/html"""

import skshrink

project = "skshrink"
author = "The skshrink developers"
copyright = "2027, the skshrink developers"
release = skshrink.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"

autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "skshrink"
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6}
html_sidebars = {"index": [], "getting_started": [], "contributing": []}


def escape_shapes(app, what, name, obj, options, lines):
    """Stop reST from taking ``n_features_in_`` in a shape for a link."""
    lines[:] = [
        line.replace("(n_features_in_,", r"(n_features_in\_,") for line in lines
    ]


def unlink_scikit_learn(app, env, node, text):
    """Show as plain text what inherited docstrings link to in scikit-learn's manual."""
    return text if ":docstring of sklearn." in (node.source or "") else None


def setup(app):
    app.connect("autodoc-process-docstring", escape_shapes)
    app.connect("missing-reference", unlink_scikit_learn)
