"""How the real programs are configured and started."""

import json
from base64 import b64encode
from pathlib import Path

from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_sandbox.plan import HANDLERS, LOOPBACK, Plan, Site

Command = list[str | Path]

# Nothing is inherited: a proxy variable would divert loopback traffic, and KUBERNETES_* would name another cluster.
ENVIRONMENT = {"GOGC": "400"}
QPS = 1000

# No node lifecycle controller: the nodes send no heartbeats. `services/proxy` still reads Endpoints.
CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "job",
    "ttl-after-finished",
    "garbage-collector",
    "namespace",
    "serviceaccount",
    "endpoints",
    "endpointslice",
    "disruption",
    "resourcequota",
    "pod-garbage-collector",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
)


def etcd(programs: Path, plan: Plan) -> Command:
    clients, peers = (f"http://{LOOPBACK}:{port}" for port in (plan.etcd_port, plan.etcd_peer_port))
    return [
        programs / "etcd",
        f"--data-dir={plan.folder.run / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
    ]


def apiserver(programs: Path, plan: Plan, site: Site) -> Command:
    site.files.mkdir()
    site.audit_log.touch()
    site.certificate_file.write_text(site.certificates.server)
    site.key_file.write_text(site.certificates.server_key)
    tokens = site.files / "tokens.csv"
    tokens.write_text(f"{site.admin_token},admin,admin,system:masters\n")
    authority = b64encode(site.certificates.authority.encode()).decode()
    admin = _kubeconfig(site, {"server": site.api_url, "certificate-authority-data": authority}, site.admin_token)
    _write(site.kubeconfig, admin)
    webhook = _kubeconfig(site, {"server": f"http://{LOOPBACK}:{plan.token_port}/{site.id}"})
    return [
        programs / "kube-apiserver",
        f"--etcd-servers=http://{LOOPBACK}:{plan.etcd_port}",
        f"--etcd-prefix=/{site.id}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={site.api_port}",
        "--endpoint-reconciler-type=none",
        f"--tls-cert-file={site.certificate_file}",
        f"--tls-private-key-file={site.key_file}",
        f"--token-auth-file={tokens}",
        f"--authentication-token-webhook-config-file={_write(site.files / 'webhook.json', webhook)}",
        "--authentication-token-webhook-version=v1",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=172.20.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={site.key_file}",
        f"--service-account-signing-key-file={site.key_file}",
        "--allow-privileged",
        "--enable-admission-plugins=ExtendedResourceToleration",
        "--disable-admission-plugins=TaintNodesByCondition",
        f"--egress-selector-config-file={_write(site.files / 'egress.json', _egress(plan, site))}",
        f"--audit-policy-file={_write(site.files / 'audit-policy.json', _audit_policy(plan))}",
        f"--audit-log-path={site.audit_log}",
        "--audit-log-maxsize=10000",
        "--profiling=false",
        # It needs a newer etcd, and logs a timeout for every kind each minute without one.
        "--feature-gates=SizeBasedListCostEstimate=false",
    ]


def controller_manager(programs: Path, site: Site) -> Command:
    return [
        programs / "kube-controller-manager",
        f"--kubeconfig={site.kubeconfig}",
        f"--controllers={','.join(f'{name}-controller' for name in CONTROLLERS)}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--kube-api-qps={QPS}",
        f"--kube-api-burst={QPS}",
        # A first attempt to bind a claim often loses a race, and the next would come after 15 s or more.
        "--pvclaimbinder-sync-period=1s",
        # It would otherwise try to create a folder under /usr.
        f"--flex-volume-plugin-dir={site.files / 'volume-plugins'}",
    ]


def scheduler(programs: Path, site: Site) -> Command:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(site.kubeconfig), "qps": QPS, "burst": QPS},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
    }
    return [programs / "kube-scheduler", f"--config={_write(site.files / 'scheduler.json', config)}", "--secure-port=0"]


def traefik(program: Path, site: Site) -> Command:
    config = {
        "global": {"checkNewVersion": False, "sendAnonymousUsage": False},
        "entryPoints": {"web": {"address": f"{LOOPBACK}:{site.gateway_port}"}},
        # Its default of 2 s between reloads is longer than the sandbox's drain time.
        "providers": {"providersThrottleDuration": "10ms", "kubernetesGateway": {}},
        "log": {"level": "INFO", "noColor": True},
    }
    return [program, f"--configFile={_write(site.files / 'traefik.yaml', config)}"]


def _write(path: Path, content: Json) -> Path:
    path.touch(mode=0o600)
    path.write_text(json.dumps(content, indent=2))
    return path


def _kubeconfig(site: Site, cluster: Json, token: str | None = None) -> Json:
    name = site.id
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token} if token else {}}],
    }


def _egress(plan: Plan, site: Site) -> Json:
    """Every dial of a pod, a Service or a node goes to the stand-ins' socket, and never to the network."""
    transport = {"uds": {"udsName": str(plan.folder.socket(site.id, "pods"))}}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": transport}}
        ],
    }


def _audit_policy(plan: Plan) -> Json:
    """One line per request of inferfleet's: a watch as it opens, anything else as it ends."""
    ours = {"level": "Metadata", "userGroups": [Resources(plan.settings).kubernetes_group(h) for h in HANDLERS]}
    return {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            ours | {"verbs": ["watch"], "omitStages": ["ResponseComplete", "Panic"]},
            ours | {"omitStages": ["ResponseStarted"]},
            {"level": "None"},
        ],
    }
