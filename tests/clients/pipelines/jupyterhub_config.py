"""A hub that starts each notebook server as a job, and takes orders from the test."""

import os
from pathlib import Path

import batchspawner
from jupyterhub.proxy import Proxy


class NoProxy(Proxy):
    """Spares the test Node.js: it reaches the hub and the server at their own addresses."""

    should_start = False

    async def add_route(self, routespec, target, data):
        pass

    async def delete_route(self, routespec):
        pass

    async def get_all_routes(self):
        return {}


c = get_config()  # noqa: F821
c.JupyterHub.proxy_class = NoProxy
c.JupyterHub.hub_bind_url = os.environ["HUB_URL"]
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.services = [{"name": "test", "api_token": os.environ["HUB_TOKEN"]}]
c.JupyterHub.load_roles = [{"name": "admin", "services": ["test"]}]

c.JupyterHub.spawner_class = batchspawner.GridengineSpawner
c.GridengineSpawner.exec_prefix = ""  # no sudo: the hub's own user submits
c.GridengineSpawner.req_options = f"-l h_rt=600 -o {Path.cwd()}/server.log"
c.GridengineSpawner.req_prologue = f"export HOME={Path.cwd()}; cd"
c.Spawner.env_keep = ["PATH", "NOSTRAY_DIR", "NOSTRAY_SOCKET"]
c.Spawner.args = ["--allow-root"]
c.Spawner.ip = "127.0.0.1"
c.Spawner.start_timeout = c.Spawner.http_timeout = 300
