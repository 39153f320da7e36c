"""Options of the commands that fit many times."""

from typing import Annotated

import typer

ModelAssignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="[MODEL.]KEY=VALUE", help="A setting of one model, or all that have it."),
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the runs over a Ray cluster: HOST:PORT or auto.")
]
RayCpus = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="CPUs of each run there. Default: as many as here.")
]
