"""The CDK app of the sandbox: the real stacks, with a layer that runs on this machine. Settings come on stdin."""

import sys

from aws_cdk import App

from inferfleet.model.api.settings import Settings
from inferfleet_stacks.bundle import HOST, BundleError
from inferfleet_stacks.installation import add_stacks

if __name__ == "__main__":
    app = App(outdir=sys.argv[1], stack_traces=False, tree_metadata=False)
    try:
        add_stacks(app, Settings.model_validate_json(sys.stdin.read()), HOST)
    except BundleError as error:
        sys.exit(str(error))
    app.synth()
