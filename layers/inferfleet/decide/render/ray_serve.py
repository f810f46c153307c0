"""What a Ray Serve pod needs that Ray does not give it. The scripts run in the engine's image."""

from inferfleet.model.base import Json

DASHBOARD_PORT = 8265
# Ray's own health path passes as soon as a route is known, which is before the model has loaded.
APPLICATIONS_RUN = """\
import json, sys, urllib.request
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
found = json.load(get("http://127.0.0.1:" + sys.argv[1] + "/api/serve/applications/"))["applications"]
sys.exit({one["status"] for one in found.values()} != {"RUNNING"})
"""
# `serve run` finishes its requests on SIGINT, and drops them on the SIGTERM that follows this hook.
INTERRUPT = """\
import glob, os, signal, sys, time
def words(folder):
    try:
        return [os.path.basename(word) for word in open(folder + "/cmdline").read().split("\\0")]
    except OSError:
        return []
time.sleep(int(sys.argv[1]))
for folder in glob.glob("/proc/[0-9]*"):
    if ("serve", "run") in zip(found := words(folder), found[1:]):
        os.kill(int(folder[6:]), signal.SIGINT)
        while any(words(folder)):
            time.sleep(0.5)
"""


def readiness() -> Json:
    return {"exec": {"command": ["python3", "-c", APPLICATIONS_RUN, str(DASHBOARD_PORT)]}}


def pre_stop(seconds: int) -> Json:
    return {"exec": {"command": ["python3", "-c", INTERRUPT, str(seconds)]}}
