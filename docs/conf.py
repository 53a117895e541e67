"""The manual as a site, built by `make docs`. It works from a folder, and fetches nothing."""

import re

from docutils import nodes
from math_core import LatexToMathML

project = html_title = "Gramian"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = myst_dmath_allow_space = False
myst_heading_anchors = 3

smartquotes = False
default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True, "inherited-members": "Kernel"}
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
# Without this, `coef_` loses its underscore.
strip_signature_backslash = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_use_index = html_domain_indices = False
html_static_path = html_css_files = ["site.css"]


def write_mathml(writer, formula):
    """Browsers draw MathML without scripts. A faulty formula stops the build."""
    alone = isinstance(formula, nodes.math_block)
    mathml = LatexToMathML().convert_with_local_state(formula.astext(), displaystyle=alone)
    writer.body.append(mathml)
    raise nodes.SkipNode


def skip_inherited(app, kind, name, member, skip, options):
    """scikit-learn documents its own methods."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or module.startswith("sklearn")


def keep_absolute_values(app, kind, name, member, options, lines):
    """reStructuredText would take |x| for a substitution."""
    lines[:] = [re.sub(r"\|(?=\w)", r"\\|", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", keep_absolute_values)
    app.connect("autodoc-skip-member", skip_inherited)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
