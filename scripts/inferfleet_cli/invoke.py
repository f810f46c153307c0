"""The command that calls a model."""

import sys
from pathlib import Path

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect


def _headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    if any(":" not in line for line in lines):
        raise click.BadParameter("give each as 'Name: value'")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _body(context: click.Context, option: click.Parameter, data: str | None) -> bytes | None:
    if data is None or not data.startswith("@"):
        return None if data is None else data.encode(errors="surrogateescape")
    return sys.stdin.buffer.read() if data == "@-" else Path(data[1:]).read_bytes()


@click.command()
@click.argument("name")
@click.argument("words", metavar="[PROMPT]", required=False)
@click.option("-p", "--prompt", help="The same as PROMPT: print the model's answer to it.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="For a prompt. By default 64.")
@click.option("--model", help="For a prompt: the served model's name, if the engine wants it.")
@click.option("--stream", is_flag=True, help="For a prompt: print the text as it is generated.")
@click.option(
    "--path",
    help="The path on the model server. By default /v1/completions; for a prompt, the chat route if the model has one.",
)
@click.option("-d", "--data", callback=_body, help="A body to send as it is: text, @FILE, or @- for standard input.")
@click.option("-X", "--method", help="By default POST with a body, and GET without.")
@click.option("-H", "--header", "headers", multiple=True, callback=_headers, help="A header, as 'Name: value'.")
@click.option("--key", envvar="INFERFLEET_KEY", show_envvar=True, help="A key for the router; see `keys create`.")
@click.option("--in", "where", metavar="REGION", help="The region to call. By default one that is ready.")
@click.option("--url", help="In place of the endpoint's URL, such as a forwarded port.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    show_default=True,
    help="The longest silence.",
)
@options.output
@options.connected
def invoke(
    connect: Connect,
    name: str,
    words: str | None,
    prompt: str | None,
    max_tokens: int | None,
    model: str | None,
    stream: bool,
    path: str | None,
    data: bytes | None,
    method: str | None,
    headers: dict[str, str],
    key: str | None,
    where: str | None,
    url: str | None,
    timeout: float,
    output: str,
) -> None:
    """Send an endpoint a prompt, or any request; exit with 1 if it answers with an error."""
    from inferfleet.client import InferfleetError, inference
    from inferfleet_cli import show

    given = [one for one in (words, prompt, data) if one is not None]
    if len(given) > 1 or not (given or path):
        raise click.UsageError("give one prompt, or --data, or a --path to GET")
    prompt = prompt if words is None else words
    if prompt is None and (max_tokens or model or stream):
        raise click.UsageError("--max-tokens, --model and --stream go with a prompt; with --data, put them in the body")
    headers = ({"Authorization": f"Bearer {key.strip()}"} if key else {}) | headers
    url = url or inference.endpoint_url(connect(), name, where)
    if prompt is None:
        answer = inference.send(
            url, path or inference.COMPLETIONS, data, method=method, headers=headers, timeout=timeout
        )
    else:
        body = inference.completion(prompt, max_tokens=max_tokens or 64, stream=stream, model=model)
        answer = inference.ask(url, body, path, method=method, headers=headers, timeout=timeout)
    if output != "text":
        if answer.is_stream:
            show.emit_each(output, answer.objects(), str, endless=True)
        else:
            show.emit(output, next(answer.objects()), str)
    elif prompt is not None:
        for piece in answer.text():
            click.echo("\n".join(map(show.safe, piece.split("\n"))) if sys.stdout.isatty() else piece, nl=False)
        click.echo()
    else:
        for chunk in answer.chunks():
            click.echo(chunk, nl=False)
        if answer.status >= 300:
            raise InferfleetError(f"{answer.url} answered {answer.status}")


COMMANDS = [invoke]
