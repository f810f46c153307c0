"""`inferfleet dashboard`: a read-only page, served on loopback."""

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. By default a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@options.connected
def dashboard(connect: Connect, port: int, no_browser: bool) -> None:
    """Show the fleet in a browser, read-only, until interrupted."""
    import contextlib
    import tempfile
    import threading
    import webbrowser
    from pathlib import Path

    from inferfleet_cli.dashboard.server import Server
    from inferfleet_cli.dashboard.sources import Sources

    sources = Sources(connect())
    try:
        server = Server(sources, port)
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    with server, tempfile.TemporaryDirectory() as private, contextlib.suppress(KeyboardInterrupt):
        click.echo(server.url)
        click.echo("Press Ctrl-C to stop.", err=True)
        if not no_browser:
            # Other users can read a browser's arguments, so it is given a file that leads to the secret URL.
            page = Path(private, "dashboard.html")
            page.write_text(f'<meta http-equiv="refresh" content="0; url={server.url}">')
            # The browser is opened on a thread, because opening a text browser returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        server.serve_forever()


COMMANDS = [dashboard]
