"""What the stories do to a sandbox: only what a user could."""

import contextlib
import copy
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

from inferfleet.model import kinds
from inferfleet_sandbox import control
from inferfleet_sandbox.aws.calls import Faults
from inferfleet_sandbox.load import load, repeating
from inferfleet_sandbox.remote import NAMESPACE, PATIENCE_SECONDS, Remote, until
from tests.sandbox.rig import OFFICIAL_CRDS

US, EU, AP = control.DEFAULT_REGIONS
ALL, GREEN = [US, EU, AP], f"{US}-green"
V1, V2, V3 = (f"vllm/vllm-openai:v0.26.{patch}" for patch in range(3))


class Fleet(Remote):
    def __init__(self, directory):
        super().__init__(directory)
        self.endpoints = []

    def endpoint(self, regions=(US,), name=None, **spec):
        made = Endpoint(self, name or f"ep-{uuid.uuid4().hex[:6]}", list(regions), {"image": V1} | spec)
        self.endpoints.append(made)
        return made

    def serving(self, regions=(US,), **spec):
        endpoint = self.endpoint(regions, **spec)
        endpoint.write()
        endpoint.reaches("HEALTHY")
        return endpoint

    def cli(self, *arguments, stdin=None, code=0, env=None):
        env = self.environment() | (env or {})
        command = [Path(sys.executable).with_name("inferfleet"), *map(str, arguments)]
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def credentials_with(self, output):
        """The variables of someone whose role has only this policy of the control stack's."""
        stacks, iam = self.aws("cloudformation").describe_stacks()["Stacks"], self.aws("iam")
        outputs = {one["OutputKey"]: one["OutputValue"] for stack in stacks for one in stack.get("Outputs", [])}
        trust = {"Effect": "Allow", "Principal": {"AWS": self.settings.account}, "Action": "sts:AssumeRole"}
        document, name = json.dumps({"Version": "2012-10-17", "Statement": [trust]}), uuid.uuid4().hex
        role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=document)["Role"]
        iam.attach_role_policy(RoleName=name, PolicyArn=outputs[output])
        given = self.aws("sts").assume_role(RoleArn=role["Arn"], RoleSessionName=output)["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
            "AWS_SESSION_TOKEN": given["SessionToken"],
        }

    def cli_json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "-o", "json", **options).stdout)

    @contextlib.contextmanager
    def fault(self, region, state="down"):
        control.fault(self.directory, region, state)
        try:
            yield
        finally:
            control.fault(self.directory, region, "up")

    @contextlib.contextmanager
    def aws_fault(self, **faults):
        self.calls.set_faults(Faults(**faults))
        try:
            yield
        finally:
            self.calls.set_faults(Faults())

    @contextlib.contextmanager
    def without_nodes(self, region, selector):
        """As when they are reclaimed: their pods are evicted, and nothing is scheduled there."""
        admin = self.clusters[region]
        names = [
            node["metadata"]["name"]
            for node in admin.request("GET", f"/api/v1/nodes?labelSelector={selector}")["items"]
        ]
        try:
            for name in names:
                admin.patch(kinds.NODE, name, {"spec": {"unschedulable": True}}, namespace="")
            for pod in admin.list(kinds.POD):
                if pod["spec"].get("nodeName") in names:
                    with contextlib.suppress(RuntimeError):
                        admin.delete(kinds.POD, pod["metadata"]["name"])
            yield
        finally:
            for name in names:
                admin.patch(kinds.NODE, name, {"spec": {"unschedulable": False}}, namespace="")

    def sweeps_pass(self, count=2, region=US):
        """Until the cluster has been listed whole that many more times."""

        def sweeps():
            lists = (one["requestURI"] for one in self.audit(region) if one["verb"] == "list")
            return sum(f"{NAMESPACE}/deployments" in uri and "instance" not in uri for uri in lists)

        before = sweeps()
        until(lambda: sweeps() > before + count, every=0.5)

    @contextlib.contextmanager
    def bus(self):
        """A function that gives the events sent since, as a rule of the user's would get them."""
        sqs, events, name = self.aws("sqs"), self.aws("events"), f"tap-{uuid.uuid4().hex[:6]}"
        url = sqs.create_queue(QueueName=name)["QueueUrl"]
        arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
        on_bus = {"EventBusName": "inferfleet-sandbox"}
        events.put_rule(Name=name, EventPattern=json.dumps({"source": ["inferfleet"]}), **on_bus)
        events.put_targets(Rule=name, Targets=[{"Id": "tap", "Arn": arn}], **on_bus)
        received = []

        def sent(endpoint, kind):
            while messages := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, VisibilityTimeout=3600).get(
                "Messages"
            ):
                received.extend(json.loads(message["Body"]) for message in messages)
            found = [
                e["detail"] for e in received if e["detail-type"] == kind and e["detail"]["endpoint"] == endpoint.name
            ]
            return sorted(found, key=lambda detail: detail["event_id"])

        try:
            yield sent
        finally:
            events.remove_targets(Rule=name, Ids=["tap"], **on_bus)

    def logs(self):
        return "".join(path.read_text() for path in (self.directory / "aws" / "lambda").rglob("*.log"))

    def clean_up(self):
        names = [endpoint.name for endpoint in self.endpoints]
        self.endpoints.clear()
        for name in names:
            if self.get(name):
                self.put({"endpoint_name": name, "desired_state": "deleted"})
        return names


class Endpoint:
    """Writes its item whole each time, as other systems do."""

    def __init__(self, fleet, name, regions, spec):
        self.fleet, self.name, self.path = fleet, name, f"/inference/{name}"
        self.item = {"endpoint_name": name, "target_regions": regions, "spec": spec}

    def write(self, spec=None, **attributes):
        self.item = copy.deepcopy(self.item) | attributes | {"request_id": uuid.uuid4().hex}
        self.item["spec"] |= spec or {}
        self.fleet.put(self.item)
        return self

    def stored(self):
        return self.fleet.get(self.name)

    def until(self, condition, timeout=PATIENCE_SECONDS):
        """The item, once its status describes the last write and `condition(status, region_status)` holds."""

        def check():
            item = self.stored() or {}
            status = item.get("status", {})
            current = status and status["request_id"] == item.get("request_id")
            return item if current and condition(status, item.get("region_status", {})) else None

        try:
            return until(check, timeout)
        except TimeoutError:
            item = self.stored() or {}
            shown = json.dumps([item.get("status"), item.get("region_status")], default=str)
            raise AssertionError(f"{self.name} never got there: {shown}") from None

    def reaches(self, state, timeout=PATIENCE_SECONDS):
        return self.until(lambda status, _: status["state"] == state, timeout)

    def reaches_phase(self, phase, timeout=PATIENCE_SECONDS, **fields):
        wanted = ({"phase": phase} | fields).items()
        return self.until(lambda status, _: wanted <= (status["rollout"] or {}).items(), timeout)

    def is_gone(self):
        return until(lambda: self.stored() is None)

    def objects(self, kind, region=US, namespace=NAMESPACE):
        return self.fleet.clusters[region].list(kind, self.name, namespace)

    def pods(self, region=US, namespace=NAMESPACE):
        return self.objects(kinds.POD, region, namespace)

    def steer(self, pod, region=US, **knobs):
        annotations = {f"sandbox.inferfleet.io/{knob}": str(value) for knob, value in knobs.items()}
        self.fleet.clusters[region].patch(
            kinds.POD, pod["metadata"]["name"], {"metadata": {"annotations": annotations}}
        )

    def has_ready(self, count, region=US):
        return self.until(
            lambda status, regions: status["state"] == "HEALTHY" and regions[region]["replicas_ready"] == count
        )

    def pod_ids(self, regions=(US,)):
        return {pod["metadata"]["uid"] for region in regions for pod in self.pods(region)}

    def images(self, region=US):
        return sorted(pod["spec"]["containers"][0]["image"] for pod in self.pods(region))

    def leftovers(self, region=US, namespace=NAMESPACE):
        owned = (
            kinds.DEPLOYMENT,
            kinds.SERVICE,
            kinds.BUDGET,
            kinds.ROUTE,
            kinds.GRANT,
            kinds.TARGET_GROUP,
            kinds.CONFIG_MAP,
            kinds.JOB,
            kinds.POD,
        )
        return [one["metadata"]["name"] for kind in owned for one in self.objects(kind, region, namespace)]

    def weights(self, region=US):
        (route,) = self.objects(kinds.ROUTE, region)
        return [backend["weight"] for backend in route["spec"]["rules"][0]["backendRefs"]]

    def answers_with(self, region=US):
        response = self.fleet.complete(region, self.path)
        assert response.status == 200
        return response.headers["x-sim-image"]

    def load(self, regions=(US,), per_second=40, workers=1):
        return load(self.fleet, self.path, regions, per_second, workers)

    @contextlib.contextmanager
    def pod_history(self, region=US):
        """Every pod seen while the block runs, and the most that were on nodes at once."""
        seen = PodHistory()

        def look():
            pods = self.pods(region)
            seen.images |= {pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"] for pod in pods}
            seen.most = max(seen.most, sum("nodeName" in pod["spec"] for pod in pods))

        with repeating([look], 0.2):
            yield seen


class PodHistory:
    def __init__(self):
        self.images, self.most = {}, 0

    def count(self, image):
        return list(self.images.values()).count(image)


def start(directory, *arguments, **options):
    """With the official schemas where they are at hand, so that the API server judges what we render."""
    os.environ["INFERFLEET_CRDS"] = OFFICIAL_CRDS
    # Nothing listens there, so Hugging Face ids are left to the engine and no test leaves this machine unasked.
    offline = {"weights": {"hub_endpoint": "http://127.0.0.1:9"}}
    control.up(directory, *arguments, overrides=offline | options.pop("overrides", {}), **options)


@contextlib.contextmanager
def sandbox(directory, *arguments, **options):
    start(directory, *arguments, **options)
    try:
        yield Fleet(directory)
    finally:
        control.down(directory)
