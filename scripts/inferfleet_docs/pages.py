"""The reference pages."""

import re
from collections.abc import Iterator

import click

from inferfleet.model.api.events import MEANINGS
from inferfleet.model.api.item import Item
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.status import RegionStatus, State, Status
from inferfleet.model.engines import ENGINES
from inferfleet.model.failure import POLICY
from inferfleet_cli.main import cli
from inferfleet_docs.fields import sections, table

ITEM = """\
One DynamoDB item per endpoint; the table's key is `endpoint_name`. Items of AWS's Global Capacity Orchestrator work as they are.

- Null or empty means the default. Numbers may be text, lists of names may be string sets, and fixed words may have any letter case.
- Numbers and booleans in `env`, `args` and labels become their plain text.
- Other top-level attributes are kept and ignored, except a near miss of one of these that is absent. An unknown key further in is refused.
- A refused item gets `DEPLOY_FAILED` with all its errors, and the last good version keeps serving. `stopped` and `deleted` are obeyed regardless.
- A change that is `replace`, or to `namespace`, makes a new revision and a [rollout](rollouts.md). Any other restarts nothing."""

ENGINES_NOTE = """\
The preset is chosen by `spec.framework`, or else by the first pattern found in the image's repository. Every container also \
gets its model in `INFERFLEET_MODEL`, for engines without a flag and for your own `command`. The tensor-parallel flag is left \
out when your arguments split the GPUs another way. vLLM gets its drain flag only where the tag is an official release from \
0.18 on, and TGI from 3.3 on; any other build is held by a preStop hook until it has no requests.

**The model's name.** Callers say `spec.model_name`, by default the endpoint's name, whatever the weights' path. vLLM also \
answers to the source's name, or to those of your own `--served-model-name`, which stay first. The other engines answer to any \
name. Where no flag can be passed, the name is in `INFERFLEET_MODEL_NAME`.

**Ray Serve.** A pod is ready once the dashboard's API, on port 8265, says that every application runs, unless you give a \
`health_check_path`. Before a pod stops, its applications are deleted, which gives requests their deployment's own \
`graceful_shutdown_timeout_s` to finish. `port` must be the application's \
`http_options.port`."""

STATUS = """\
inferfleet writes `status` and `region_status` on the item, and writes them again if you overwrite them. To follow one write, \
give it a `request_id` and wait until `status.request_id` is the same and `status.state` is `HEALTHY`, `STOPPED` or `DEPLOY_FAILED`.

A failure during a change is `DEPLOY_FAILED`, also after the rollback, until the item changes. One afterwards is `UNHEALTHY`, \
and clears by itself. A cluster that has missed three sweeps is `error`, and never causes a rollback."""

FAILURES = """\
`status.failure` is `{stage, code, retryable, message}`. Codes are stable. The action is what inferfleet does:

- `refuse`: the item is not taken.
- `retry`: it is tried again at every sweep, and fails no rollout.
- `wait`: it fails the revision after `rollout.surge_wait_seconds` plus `spec.startup_timeout_seconds`.
- `wait briefly`: it fails the revision after `timings.grace_seconds`.
- `roll back`: it fails the revision at once."""

EVENTS = """\
Events go to the bus `inferfleet-<installation>` with the source `inferfleet`, at least once. One that fails is retried for up to a day, and holds up its endpoint's later events meanwhile. Every `detail` has `installation`, \
`endpoint`, `request_id` and an `event_id` that is the same for a repeat and sorts in the endpoint's order."""


def _page(title: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", "<!-- Written by `make docs`. -->", *parts]) + "\n"


def _engines() -> str:
    def code(*words: str) -> str:
        return f"`{words[0]}`" if words and words[0] else ""

    head = ("Preset", "Image", "Port", "Health", "Model", "Tensor parallel", "Drain")
    rows = [
        (
            code(name),
            code(e.image),
            e.port,
            code(e.health_path),
            code(*e.model_flags),
            code(*e.parallel_flags),
            code(*e.drain_flags),
        )
        for name, e in ENGINES.items()
    ]
    return f"## Engine presets\n\n{ENGINES_NOTE}\n\n{table(head, rows)}"


# Nearly every command has these options, so the page describes them once.
_CONNECTING = re.compile(r"env var: INFERFLEET_(REGION|INSTALLATION|TABLE|STATE_TABLE)")


def _commands(group: click.Group, path: str) -> Iterator[str]:
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{path} {name}")
            continue
        context = click.Context(command, info_name=name)
        usage = " ".join([path, name, *command.collect_usage_pieces(context)[1:]])
        records = [parameter.get_help_record(context) for parameter in command.params]
        rows = [(f"`{flags}`", text) for flags, text in filter(None, records) if not _CONNECTING.search(text)]
        yield "\n\n".join(
            [
                f"## `{usage}`",
                " ".join((command.help or "").split()),
                *([table(("Option", "Meaning"), rows)] if rows else []),
            ]
        )


def pages() -> dict[str, str]:
    states = table(("State", "Number"), ((f"`{state}`", state.number) for state in State))
    codes = ((f"`{code}`", policy.stage, policy.action, policy.meaning) for code, policy in POLICY.items())
    where = (
        "Commands use your AWS credentials, and find the only installation in the profile's region. `--home-region`, "
        "`--installation`, `--table` and `--state-table` say otherwise, as do `INFERFLEET_HOME_REGION` and so on. "
        "The exit status is 1 on failure and 2 for wrong usage."
    )
    return {
        "item.md": _page("The item", ITEM, *sections(Item), _engines()),
        "settings.md": _page("Settings", "Under the context key `inferfleet` in `cdk.json`.", *sections(Settings)),
        "status.md": _page(
            "Status",
            STATUS,
            states,
            *sections(Status, "status", written=False),
            *sections(RegionStatus, "region_status.*", written=False),
        ),
        "failures.md": _page("Failure codes", FAILURES, table(("Code", "Stage", "Action", "Meaning"), codes)),
        "events.md": _page("Events", EVENTS, table(("`detail-type`", "Meaning"), MEANINGS.items())),
        "cli.md": _page("The CLI", where, *_commands(cli, "inferfleet")),
    }
