"""A real Prometheus and Alertmanager on loopback, with the files that we ship, and a stand-in for dcgm-exporter."""

import os
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import yaml

from tests.cli.conftest import wait_until
from tests.diagnosis.alerts.support import DEPLOY


def program(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return found


class Daemon:
    def __init__(self, folder, *command):
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stdout=log, stderr=log
            )

    log = property(lambda self: self._log.read_text())

    @property
    def address(self):
        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r'msg="Listening on".* address=(127.0.0.1:[1-9]\d*)', self.log)

        return wait_until(listening)[1]

    def http(self, method, path, **options):
        return httpx.request(method, f"http://{self.address}{path}", trust_env=False, timeout=30, **options)

    def total(self, metric):
        return sum(map(float, re.findall(rf"^{metric}\b\S* (\S+)$", self.http("GET", "/metrics").text, re.MULTILINE)))

    def stop(self):
        self.process.kill()
        self.process.wait()


class Monitoring(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._prometheus = program("prometheus")
        self._alertmanager = program("alertmanager", "prometheus-alertmanager")  # Debian's name for it

    def exporter(self, lines):
        """Serves whatever `lines()` gives at each scrape."""

        class Metrics(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write("".join(f"{line}\n" for line in lines()).encode())

            def log_message(self, *_):
                pass

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), Metrics))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    def alertmanager(self, gateway, token_file, **timing):
        config = yaml.safe_load((DEPLOY / "alertmanager.yml").read_text())
        config["route"]["routes"][0] |= timing
        (webhook,) = config["receivers"][-1]["webhook_configs"]
        webhook["url"] = webhook["url"].replace("http://127.0.0.1:8080", gateway)
        webhook["http_config"]["authorization"]["credentials_file"] = str(token_file)
        # Without the empty address it would gossip on every interface.
        return self._start("alertmanager", config, self._alertmanager, "--storage.path=.", "--cluster.listen-address=")

    def prometheus(self, exporter, alertmanager):
        config = {
            "global": {"scrape_interval": "1s"},
            "rule_files": [str(DEPLOY / "rules.yml")],
            "scrape_configs": [{"job_name": "dcgm-exporter", "static_configs": [{"targets": [exporter]}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
        }
        options = ("--storage.tsdb.path=data", "--rules.alert.resend-delay=1s")
        return self._start("prometheus", config, self._prometheus, *options)

    def scraping(self, targets):
        """A Prometheus with no rules."""
        job = {"job_name": "fleetmend", "scrape_interval": "2s", "static_configs": [{"targets": targets}]}
        return self._start("prometheus", {"scrape_configs": [job]}, self._prometheus, "--storage.tsdb.path=data")

    def _start(self, name, config, *command):
        folder = self._folder / name
        folder.mkdir(parents=True)
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        daemon = Daemon(folder, *command, "--config.file=config.yml")
        self.callback(daemon.stop)
        wait_until(lambda: daemon.http("GET", "/-/ready").is_success)
        return daemon
