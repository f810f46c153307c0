"""What a Ray Serve pod needs that Ray does not give it. The scripts run in the engine's image."""

from inferfleet.model.base import Json

DASHBOARD_PORT = 8265
# Ray's own health path passes as soon as a route is known, which is before the model has loaded.
# Newer releases guard the dashboard with a token, which is found where Ray's own clients look for it.
APPLICATIONS_RUN = """\
import json, os, pathlib, sys, urllib.request
file = pathlib.Path(os.path.expanduser(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray/auth_token")))
token = os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.exists() else "")
url = "http://127.0.0.1:" + sys.argv[1] + "/api/serve/applications/"
request = urllib.request.Request(url, headers={"Authorization": "Bearer " + token.strip()})
found = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["applications"]
sys.exit({one["status"] for one in found.values()} != {"RUNNING"})
"""
# On a signal, even SIGINT, Ray stops its proxy before the replicas have answered. Deleting an application does not.
DELETE_APPLICATIONS = """\
import sys, time
time.sleep(int(sys.argv[1]))
import ray
from ray import serve
ray.init(address="auto")
for name in serve.status().applications:
    serve.delete(name)
"""


def readiness() -> Json:
    return {"exec": {"command": ["python3", "-c", APPLICATIONS_RUN, str(DASHBOARD_PORT)]}}


def pre_stop(seconds: int) -> Json:
    return {"exec": {"command": ["python3", "-c", DELETE_APPLICATIONS, str(seconds)]}}
