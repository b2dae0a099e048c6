"""`coexdbscan publish`."""

import click


@click.command()
@click.argument("result")
@click.argument("copy")
def publish(result: str, copy: str) -> None:
    """Copy a result for others, without your paths and host names.

    COPY is a new folder, or a new prefix in a bucket.
    """
    from coexdbscan.storage.locate import locate
    from coexdbscan.store.publishing import publish

    publish(locate(result), locate(copy, "COPY", to_write=True))
    click.echo(f"Wrote {copy}")
