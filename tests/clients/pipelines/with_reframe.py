"""A site's configuration, and a check that runs on it."""

import reframe
from reframe.utility import sanity

site_configuration = {
    "systems": [
        {
            "name": "cluster",
            "hostnames": [".*"],
            "partitions": [
                {
                    "name": "batch",
                    "scheduler": "sge",
                    "launcher": "local",
                    "resources": [{"name": "smp", "options": ["-pe smp {slots}"]}],
                    "environs": ["builtin"],
                }
            ],
        }
    ],
}


@reframe.simple_test
class Slots(reframe.RunOnlyRegressionTest):
    valid_systems = ["cluster:batch"]
    valid_prog_environs = ["builtin"]
    executable = "sleep 1; echo slots=$NSLOTS"
    extra_resources = {"smp": {"slots": 2}}
    time_limit = "10m"

    @reframe.core.builtins.sanity_function
    def has_two_slots(self):
        return sanity.assert_found("slots=2", self.stdout)
