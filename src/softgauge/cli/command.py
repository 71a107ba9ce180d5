"""How a function becomes a command: its flags and their help come from the settings of its request."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import starmap
from typing import Any, get_origin

import click

from softgauge.core.errors import UserError

_USUAL = {
    "What to estimate": ("target", "ahead", "inputs", "exclude", "running"),
    "Which rows": ("start", "end", "skip"),
    "What to change": ("set", "at"),
    "Lab results": ("lab", "lab_delay", "composite", "confirm", "maintenance", "memory"),
    "Limits": (),
    "Reading files": ("timezone", "day_first"),
    "Method": ("config", "recipe", "recipes", "seeds", "budget"),
    "Tonnage": ("flow", "flow_unit", "density_unit", "solids_sg", "totals"),
    "Output": ("out", "table", "overwrite", "st", "xlsx", "onnx"),
    "Options": ("--help-all", "--help"),
}
"""By heading, the settings that most users need. `--help` shows these, and `--help-all` the rest too."""
_FEW_OPTIONS = 16
"""A command with no more options than fit on a screen always shows them all."""

Runner = Callable[[Any], None]
"""A command's function. Its parameter `request` is annotated with the name of a class in `jobs.requests`."""


@click.group(epilog="Example: softgauge fit plant.csv --target feed_density --out density")
def app() -> None:
    """Soft sensors for mineral processing: a historian export in, a validated sensor out.

    DATA is historian exports (CSV, text, Excel, Parquet), a folder of them, a database URL, or a live.toml,
    whose server's history is read with --from and --to.
    DIR is the folder that fit wrote.
    """


def command(required: str = "") -> Callable[[Runner], None]:
    """Make a function a command. `required` is a setting that Python may leave out, and a command may not."""
    return lambda run: app.add_command(RequestCommand(run, required))


class RequestCommand(click.Command):
    """A command that makes its flags once it is chosen. Its function's docstring is its help."""

    def __init__(self, run: Runner, required: str) -> None:
        super().__init__(run.__name__, help=run.__doc__)
        self._run = run
        self._required = required

    @cached_property
    def _request_class(self) -> Any:
        from softgauge.jobs import requests

        return getattr(requests, self._run.__annotations__["request"])

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self.params:
            self.params = list(starmap(self._parameter, self._request_class.offered().items()))
            meaning = "Show every option and exit."
            click.help_option("--help-all", callback=_show_all_options, help=meaning)(self)
        return super().get_params(ctx)

    def _parameter(self, name: str, field: Any) -> click.Parameter:
        """A setting's flag or argument. Values stay text, and the request checks them."""
        from softgauge.core.settings import flag_of

        flag = flag_of(name)
        is_list = get_origin(field.annotation) is tuple
        metavar = field.title
        meaning = field.description
        if not flag:
            return click.Argument(
                [name], metavar=metavar, nargs=-1 if is_list else 1, required=field.is_required()
            )
        if not metavar:
            return click.Option([flag, name], help=meaning, is_flag=True, default=None)
        if is_list:
            meaning += " Repeatable."
        elif isinstance(field.default, str | int | float) and field.default != "":
            meaning += f" Default: {field.default}."
        required = name == self._required
        return click.Option([flag, name], help=meaning, metavar=metavar, multiple=is_list, required=required)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options under their headings."""
        records = {
            str(option.name if option.expose_value else option.opts[0]): record
            for option in self.get_params(ctx)
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx))
        }
        shows_all = ctx.meta.get("help_all")
        if len(records) <= _FEW_OPTIONS:
            shows_all = True
            del records["--help-all"]
        for heading, usual in _USUAL.items():
            names = [
                name for name in records if name in usual or (shows_all and _rare_heading(name) == heading)
            ]
            if names:
                with formatter.section(heading):
                    formatter.write_dl([records[name] for name in names])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As click does, but with `--for`, and refusing a repeated flag, where click keeps the last."""
        args, per_file = self._split_per_file(ctx, args)
        parameters_given = self.make_parser(ctx).parse_args(args[:])[2]
        for parameter, count in Counter(parameters_given).items():
            if count > 1 and not parameter.multiple:
                flag = "/".join(parameter.opts + parameter.secondary_opts)
                raise UserError(f"{flag} is given {count} times, but takes one value.", "Keep one.")
        rest = super().parse_args(ctx, args)
        if per_file:
            ctx.params["per_file"] = per_file
        return rest

    def _split_per_file(self, ctx: click.Context, args: list[str]) -> tuple[list[str], dict[str, Any]]:
        """The arguments without each `--for FILE` and the reading options after it; and those, by file."""
        from softgauge.historian.options import FILE_OPTIONS

        if "per_file" not in self._request_class.offered():
            return args, {}
        file_flags = {
            flag: option
            for option in self.get_params(ctx)
            for flag in option.opts + option.secondary_opts
            if option.name in FILE_OPTIONS
        }
        args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--for=") else [arg])]
        per_file: dict[str, Any] = {}
        while "--for" in args:
            start = args.index("--for")
            end = first_option = start + 2
            while end < len(args):
                flag, has_value, _ = args[end].partition("=")
                if flag not in file_flags:
                    break
                end += 2 if file_flags[flag].metavar and not has_value else 1
            if end == first_option:
                raise UserError("--for needs a file and then its options, like --for lab.csv --day-first.")
            parsed = self.make_parser(ctx).parse_args(args[first_option:end])[0]
            options = {name: value for name, value in parsed.items() if name in FILE_OPTIONS}
            per_file.setdefault(args[start + 1], {}).update(options)
            del args[start:end]
        return args, per_file

    def invoke(self, ctx: click.Context) -> None:
        given = {name: value for name, value in ctx.params.items() if value != ()}
        self._run(self._request_class.of(**given))


def _show_all_options(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def _rare_heading(name: str) -> str | None:
    """The heading of a setting that is not usual. It follows from the class that declares the setting."""
    from softgauge.fitting.settings import DataChoice, Scoring, Settings
    from softgauge.historian.options import ReadOptions, TableOptions
    from softgauge.limits import Limits
    from softgauge.tonnage import Tonnage

    if any(name in names for names in _USUAL.values()):
        return None
    headings: dict[Any, str] = {
        TableOptions: "Reading files",
        ReadOptions: "Lab results",
        Limits: "Limits",
        Scoring: "Lab results",
        DataChoice: "What to estimate",
        Settings: "Method",
        Tonnage: "Tonnage",
    }
    return next((heading for model, heading in headings.items() if name in model.model_fields), "Options")
