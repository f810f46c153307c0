"""Commands for a new installation: draft its settings, check its clusters, and import what already runs."""

import sys
from pathlib import Path

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

_MARKS = {"pass": "green", "fail": "red", "unknown": "yellow", "unused": None}


def _ask_for_clusters(region: str, names: list[str]) -> list[str]:
    def parse(answer: str) -> list[str]:
        return [click.Choice(names).convert(name, None, None) for name in answer.replace(",", " ").split() or [answer]]

    return list(click.prompt(f"Which clusters in {region}? ({', '.join(names)})", value_proc=parse, err=True))


@click.command()
@click.option(
    "--dir", "directory", type=click.Path(file_okay=False, path_type=Path), default=".", help="Where to write."
)
@click.option("--installation", default="main", show_default=True, help="Names every resource.")
@click.option(
    "--home-region", "--region", "home_region", help="The installation's home region. By default the AWS profile's."
)
@options.regions("Where to look for clusters. By default, every enabled region.")
@click.option(
    "--cluster", "clusters", metavar="[REGION=]NAME", multiple=True, help="One to use, where a region has several."
)
@click.option("--namespace", "namespaces", multiple=True, help="A namespace that items may name.")
@click.option("--gateway", metavar="NAMESPACE/NAME", help="The Gateway that each cluster has.")
@click.option(
    "--controller", type=click.Choice(["alb", "generic"]), default="alb", show_default=True, help="What runs --gateway."
)
@click.option("--force", is_flag=True, help="Overwrite cdk.json and app.py.")
@options.output
def init(
    directory: Path,
    installation: str,
    home_region: str | None,
    regions: list[str],
    clusters: tuple[str, ...],
    namespaces: tuple[str, ...],
    gateway: str | None,
    controller: str,
    force: bool,
    output: str,
) -> None:
    """Find the account's EKS clusters, and write a CDK app for them."""
    from importlib.util import find_spec

    from inferfleet.client import account, scaffold
    from inferfleet_cli import show

    namespace, slash, name = (gateway or "").partition("/")
    if gateway and not slash:
        raise click.BadParameter("give it as NAMESPACE/NAME", param_hint="--gateway")
    if not force:
        scaffold.refuse_to_overwrite(directory)
    draft = account.draft_settings(
        installation,
        home_region=home_region,
        regions=regions,
        clusters=clusters,
        namespaces=namespaces,
        gateway={"name": name, "namespace": namespace, "controller": controller} if gateway else None,
        choose=_ask_for_clusters if options.on_a_terminal() else None,
    )
    files = [str(file) for file in scaffold.write_app(directory, draft.settings, overwrite=force)]
    notes = draft.notes + ([] if find_spec("aws_cdk") else ["the app needs inferfleet's `cdk` extra; install it"])
    found = draft.settings["clusters"]
    rows = [(id, one["name"], one["nodes"], "in its VPC" if "vpc" in one else "no VPC") for id, one in found.items()]
    lines = [
        show.table(("ID", "CLUSTER", "NODES", "FUNCTIONS"), rows),
        *(f"note: {show.safe(note)}" for note in notes),
        f"\nWrote {' and '.join(files)}. Next, in that folder:",
        *(
            f"  inferfleet cluster rbac --cluster {one} | kubectl apply -f -   # on {found[one]['name']}"
            for one in found
        ),
        "  npx aws-cdk bootstrap && npx aws-cdk deploy --all",
        f"  inferfleet doctor --home-region {draft.settings['home_region']}",
    ]
    show.emit(output, {"files": files, "settings": draft.settings, "notes": notes}, lambda: "\n".join(lines))


@click.command()
@options.regions("The clusters to check, by region or id. By default, all.")
@click.option("--strict", is_flag=True, help="Exit with 1 also if a check could not be made.")
@options.output
@options.connected
def doctor(connect: Connect, regions: list[str], strict: bool, output: str) -> None:
    """Check the tables, and each cluster from its own functions; exit with 1 if a check fails."""
    from inferfleet.client.doctor import diagnose
    from inferfleet_cli import show

    checks, lines = diagnose(connect(), regions), []
    for index, check in enumerate(checks):
        if not index or (checks[index - 1].cluster, checks[index - 1].function) != (check.cluster, check.function):
            lines.append(click.style(f"{check.cluster or check.region}, from {check.function}", bold=True))
        mark = click.style(f"{check.outcome:8}", fg=_MARKS[check.outcome])
        lines.append(f"  {mark} {check.check:13} {show.safe(check.message)}")
        if check.fix:
            lines.append(f"  {'':8} {'':13} fix: {show.safe(check.fix)}")
    count = [check.outcome for check in checks].count
    lines.append(f"{count('pass')} passed, {count('fail')} failed, {count('unknown')} could not be checked")
    show.emit(output, [check.model_dump() for check in checks], lambda: "\n".join(lines))
    if count("fail") or (strict and count("unknown")):
        sys.exit(1)


@click.command("import")
@click.option(
    "-f",
    "--file",
    "paths",
    multiple=True,
    type=click.Path(exists=True, allow_dash=True),
    help="Kubernetes objects or GCO's rows: a YAML or JSON file, a directory of them, or - for standard input.",
)
@click.option("--from-table", "table", help="A GCO table to read.")
@click.option("--region", help="That table's region. By default the AWS profile's.")
@options.regions("Where the endpoints are to serve. By default a row's own, and none for a Deployment.")
@click.option("--namespace", help="In place of the original's.")
@click.option("--name", help="In place of the original's, if there is one endpoint.")
@options.output
def import_(
    paths: tuple[str, ...],
    table: str | None,
    region: str | None,
    regions: list[str],
    namespace: str | None,
    name: str | None,
    output: str,
) -> None:
    """Print items for Deployments or GCO's rows. What is not carried over goes to standard error."""
    from inferfleet.client import importing
    from inferfleet.client.documents import to_yaml
    from inferfleet_cli import files, show

    if not (paths or table):
        raise click.UsageError("give --file or --from-table")
    if region and not table:
        raise click.UsageError("--region is where --from-table is; say where to serve with --regions")
    documents = [document.item for document in files.read(paths)] if paths else []
    documents += importing.table_rows(table, region) if table else []
    result = importing.import_documents(documents, regions=regions, namespace=namespace, name=name)
    items = [endpoint.item for endpoint in result.endpoints]
    show.emit("json" if output == "json" else "text", items, lambda: to_yaml(items).removesuffix("\n"))
    remarks = [f"not imported: {line}" for line in result.skipped]
    for one in result.endpoints:
        for kind, lines in (("not carried over", one.lost), ("note", one.notes), ("error", one.problems)):
            remarks += [f"{one.item['endpoint_name']}: {kind}: {line}" for line in lines]
    for remark in remarks:
        click.echo(show.safe(remark), err=True)
    if any(endpoint.problems for endpoint in result.endpoints):
        sys.exit(1)


@click.command()
@options.output
def schema(output: str) -> None:
    """Print the item's JSON Schema, for editors."""
    from inferfleet.client.schema import item_schema
    from inferfleet_cli import show

    show.emit("yaml" if output == "yaml" else "json", item_schema(), str)


COMMANDS = [init, doctor, import_, schema]
