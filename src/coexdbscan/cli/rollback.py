"""`coexdbscan rollback`."""

import click


@click.command()
@click.argument("result")
@click.option("--redo", is_flag=True, help="Undo the last rollback instead.")
def rollback(result: str, redo: bool) -> None:
    """Undo the last run that changed a result.

    Each further call goes one state further back. `coexdbscan status` lists the states.

    \b
    Exit codes:
      0  the result is in the earlier state
      1  the result is missing, or its manifest or that state's is damaged
      2  there is no earlier state, or an overwrite is unfinished
      4  a run holds the lock
    """
    from coexdbscan.api.run import rollback

    click.echo(rollback(result, redo=redo))
