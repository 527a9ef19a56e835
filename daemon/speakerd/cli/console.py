"""`speakerd console`."""

from pathlib import Path
from urllib.parse import quote

import click

from speakerd.cli import options
from speakerd.cli.config import config_option
from speakerd.cli.connect import connect_to_running
from speakerd.errors import InputError
from speakerd_client import Client
from speakerd_client.discovery import CONSOLE_TOKEN_FILE

no_browser = click.option("--no-browser", is_flag=True, help="Only print the console's address.")


def show_console(client: Client, data_dir: Path, no_browser: bool) -> None:
    status = client.status()
    if "http" not in status:
        raise InputError("the daemon has no console; start it with --http 127.0.0.1:8080")
    place = status["http"].replace("0.0.0.0:", "localhost:").replace("[::]:", "[::1]:")
    token = (data_dir / CONSOLE_TOKEN_FILE).read_text("utf-8-sig").strip()
    click.echo(url := f"{'https' if status['tls'] else 'http'}://{place}/#token={quote(token)}")
    if not no_browser:
        import webbrowser
        from html import escape

        # Other users can read a browser's command line, so the token reaches it in a file.
        (page := data_dir.absolute() / "console.html").touch(0o600)
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={escape(url)}">')
        webbrowser.open(page.as_uri())


@click.command()
@no_browser
@options.data_dir
@config_option
def console(no_browser: bool, data_dir: Path) -> None:
    """Open the running daemon's web console, and print its address. That holds the token, so keep it to yourself."""
    with connect_to_running(None, data_dir) as client:
        show_console(client, data_dir, no_browser)
