"""The `softgauge` command. Each command imports its machinery when chosen, so `--help` answers at once."""

import io
import sys

import typer

from softgauge.cli.compare import compare
from softgauge.cli.convert import convert
from softgauge.cli.demo import demo
from softgauge.cli.evaluate import evaluate
from softgauge.cli.export import export
from softgauge.cli.fit import fit
from softgauge.cli.inspect import inspect
from softgauge.cli.predict import predict
from softgauge.cli.retrain import retrain
from softgauge.cli.serve import serve
from softgauge.cli.simulate import simulate
from softgauge.errors import UserError

app = typer.Typer(
    help="Soft sensors for mineral processing: a historian export in, a validated sensor out.",
    epilog="Example: softgauge fit plant.csv --target feed_density --out density",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(inspect)
app.command()(fit)
app.command()(predict)
app.command()(evaluate)
app.command()(compare)
app.command()(serve)
app.command()(retrain)
app.command()(export)
app.command()(convert)
app.command()(simulate)


@app.callback()
def _group() -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot hold every tag name.
    try:
        app()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
