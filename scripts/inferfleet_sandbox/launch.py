"""The order in which a sandbox starts."""

import json
import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_sandbox import aws, kubernetes, programs
from inferfleet_sandbox.errors import SandboxError
from inferfleet_sandbox.plan import LOOPBACK, Plan
from inferfleet_sandbox.processes import Processes


def launch(plan: Plan, processes: Processes, progress: Callable[[str], None]) -> Json:
    folder, settings = plan.folder, plan.settings
    folder.plan.write_text(plan.model_dump_json())
    folder.settings.write_text(settings.model_dump_json(indent=2, exclude_none=True) + "\n")
    binaries = programs.ensure(progress)
    traefik = programs.traefik(progress) if plan.traefik else None
    env = aws.client_env(plan.aws_port, settings.home_region)

    def start_module(name: str, module: str, *arguments: str) -> None:
        argv = [sys.executable, "-P", "-m", f"inferfleet_sandbox.{module}", str(folder.root), *arguments]
        processes.start(name, argv, os.environ)

    def start_program(name: str, argv: kubernetes.Command, **extra: str) -> None:
        processes.start(name, argv, kubernetes.ENVIRONMENT | extra)

    progress(f"Starting Kubernetes in {', '.join(plan.sites)}")
    with ThreadPoolExecutor(1) as pool:
        assembly = pool.submit(aws.synthesize, settings, folder.aws)
        start_program("etcd", kubernetes.etcd(binaries, plan))
        processes.start("aws", *aws.emulator_command(plan.aws_port, folder.aws))
        processes.wait_until(partial(_listening, plan.etcd_port), "etcd")
        for cluster, site in plan.sites.items():
            start_program(f"{cluster}-apiserver", kubernetes.apiserver(binaries, plan, site))
            start_module(f"{cluster}-standins", "standins", cluster)
        start_module("eks_proxy", "eks_proxy")
        for cluster, site in plan.sites.items():
            # Started any sooner, the garbage collector would not see the custom kinds for 30 s.
            processes.wait_until(folder.milestone(f"{cluster}-provisioned").exists, f"{cluster}-standins")
            start_program(f"{cluster}-controller-manager", kubernetes.controller_manager(binaries, site))
            start_program(f"{cluster}-scheduler", kubernetes.scheduler(binaries, site))
            if traefik:
                start_program(f"{cluster}-traefik", kubernetes.traefik(traefik, site), KUBECONFIG=str(site.kubeconfig))
        processes.wait_until(folder.milestone("eks_proxy").exists, "eks_proxy")
        processes.wait_until(partial(_listening, plan.aws_port), "aws")
        try:
            synthesized = assembly.result()
            progress("Deploying the stacks")
            aws.create_model_bucket(env)
            aws.deploy(synthesized, env)
        except Exception as error:
            raise SandboxError(f"{str(error).rstrip()}\nThe emulator's log is {folder.log('aws')}") from error
    for cluster in plan.sites:
        processes.wait_until(folder.milestone(f"{cluster}-ready").exists, f"{cluster}-standins")

    description = {
        "env": env,
        "endpoints_table": Resources(settings).endpoints_table,
        "kubectl": str(binaries / "kubectl"),
        "clusters": {
            site.id: {
                "region": site.region,
                "kubeconfig": str(site.kubeconfig),
                "gateway_url": site.gateway_url,
                "audit_log": str(site.audit_log),
            }
            for cluster, site in plan.sites.items()
        },
    }
    folder.description.write_text(json.dumps(description, indent=2) + "\n")
    return description


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
