"""Sphinx extension that lists each option's default, range and environment variable.

sphinx-click alone omits ranges and ignores a command's `context_settings`, which determine the
environment variable names and whether defaults are shown.
"""

import re
import shlex

import click
from sphinx.util import rst

ENVIRONMENT_PREFIX = "POINTMIX"  # `pointmix_cli.main` passes this as `auto_envvar_prefix`.
INDENT = "    "


def create_runtime_context(context):
    """Return a copy of sphinx-click's `context` with the settings that apply at run time."""
    settings = dict(context.command.context_settings)
    if context.parent is None:
        settings["auto_envvar_prefix"] = ENVIRONMENT_PREFIX
    else:
        settings["parent"] = create_runtime_context(context.parent)
    return click.Context(context.command, info_name=context.info_name, **settings)


def escape_help(text):
    """Escape plain help text for reStructuredText, except for `code` spans."""
    parts = re.split(r"(`[^`]+`)", " ".join(text.split()))
    return "".join(part if part.startswith("`") else rst.escape(part) for part in parts)


def format_option(option, context):
    """Return the reStructuredText lines that document one option."""
    signature = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        signature += f" {option.make_metavar(context)}"

    help_extras = option.get_help_extra(context)
    default = help_extras.get("default")
    if default == '""':  # click's notation for an empty string
        default = None
    elif default and option.multiple:
        # click joins the values with commas, which reads as one recipe of several steps.
        default = " ".join(f"{option.opts[0]} {shlex.quote(str(v))}" for v in option.default)
    fields = {"Default": default, "Range": help_extras.get("range")}
    if option.expose_value:  # false for --version, which is an action and not a setting
        automatic_name = f"{context.auto_envvar_prefix}_{option.name.upper()}"
        fields["Environment variable"] = option.envvar or automatic_name

    description = escape_help(option.help or "")
    if option.required:
        description = f"**Required.** {description}"
    lines = [f".. option:: {signature}", "", INDENT + description, ""]
    lines += [f"{INDENT}:{label}: ``{value}``" for label, value in fields.items() if value]
    return [*lines, ""]


def replace_option_lines(app, context, lines):
    """Replace sphinx-click's option list for the command of `context`."""
    runtime_context = create_runtime_context(context)
    lines.clear()
    for parameter in context.command.params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            lines.extend(format_option(parameter, runtime_context))


def setup(app):
    app.setup_extension("sphinx_click")
    app.connect("sphinx-click-process-options", replace_option_lines)
    return {"parallel_read_safe": True}
