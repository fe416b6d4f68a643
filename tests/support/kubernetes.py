"""A real Kubernetes API server and job controller. In place of a kubelet, each Pod's command runs as a process here."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.servers import BIN, OFFLINE, free_port, serving, wait_until

PROGRAMS = Path(sys.prefix) / "kubernetes/bin"
PODS = "/api/v1/namespaces/towpath/pods"


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.api = httpx.Client(
            base_url=self.url, verify=False, headers={"Authorization": "Bearer admin"}, trust_env=False
        )
        self.admin = self.kubeconfig("admin", "admin")
        self.processes = {}  # by Pod

    def kubeconfig(self, name, token):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": self.url, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "towpath"}}],
            "current-context": "c",
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *arguments):
        command = [PROGRAMS / "kubectl", "--kubeconfig", self.admin, "--cache-dir", self.folder / "cache", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        return done.stdout

    def _report(self, name, phase, state):
        container = {
            "name": "prefect-job",
            "image": "",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": state,
        }
        status = {"status": {"phase": phase, "containerStatuses": [container]}}
        self.api.patch(f"{PODS}/{name}/status", json=status, headers={"Content-Type": "application/merge-patch+json"})

    def run_pods(self, workdir, stopped):
        ended = set()
        while not stopped.wait(0.3):
            for pod in self.api.get(PODS).json()["items"]:
                name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
                if name not in self.processes:
                    # As bare as a container's, but for what the image sets.
                    env = {
                        "PATH": f"{BIN}:/usr/bin:/bin",
                        "HOME": str(self.folder),
                        "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
                    }
                    env |= OFFLINE | {each["name"]: each.get("value", "") for each in container["env"]}
                    with (self.folder / f"{name}.log").open("w") as log:
                        options = {"cwd": workdir, "env": env, "stdout": log, "stderr": log, "start_new_session": True}
                        self.processes[name] = subprocess.Popen(container["args"], **options)
                    self._report(name, "Running", {"running": {}})
                elif name not in ended and (status := self.processes[name].poll()) is not None:
                    ended.add(name)
                    self._report(name, "Failed" if status else "Succeeded", {"terminated": {"exitCode": status % 256}})

    def kill_pods(self, holding=None):
        """The whole container, as when it runs out of memory: the one with that process, or else all."""
        for process in list(self.processes.values()):
            if process.poll() is None and holding in (None, process.pid, *_descendants(process.pid)):
                with suppress(ProcessLookupError):
                    for pid in [process.pid, *_descendants(process.pid)]:
                        os.kill(pid, signal.SIGKILL)


def _descendants(pid):
    children = [int(each) for file in Path(f"/proc/{pid}/task").glob("*/children") for each in file.read_text().split()]
    return children + [each for child in children for each in _descendants(child)]


@contextmanager
def cluster(folder, workdir):
    assert (PROGRAMS / "etcd").exists(), "Kubernetes is not installed: run python3 tests/run.py --heavy"
    folder.mkdir()
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (folder / "key").write_bytes(key.private_bytes(*pem))
    (folder / "tokens").write_text("admin,admin,1,system:masters\n")
    store, peer, port, health = (free_port() for _ in range(4))
    etcd = f"http://127.0.0.1:{store}"
    commands = {
        store: f"etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --unsafe-no-fsync "
        f"--listen-peer-urls http://127.0.0.1:{peer}",
        port: f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=certs "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC "
        "--token-auth-file=tokens --service-account-key-file=key --service-account-signing-key-file=key "
        "--service-account-issuer=tests --service-cluster-ip-range=10.0.0.0/24",
        health: "kube-controller-manager --kubeconfig=admin.kubeconfig --controllers=job,serviceaccount "
        f"--leader-elect=false --bind-address=127.0.0.1 --secure-port={health}",
    }
    running, stopped = Cluster(folder, port), threading.Event()
    with ExitStack() as stack:
        for listening, command in commands.items():
            if listening == health:
                wait_until(lambda: running.api.get("/readyz").is_success)
            name, *options = command.split()
            stack.enter_context(serving([PROGRAMS / name, *options], listening, folder, stop=signal.SIGKILL))
        (kubelet := threading.Thread(target=running.run_pods, args=[workdir, stopped])).start()
        stack.callback(running.kill_pods)
        stack.callback(kubelet.join)
        stack.callback(stopped.set)
        yield running


@contextmanager
def worker(running, env):
    """The Deployment's own command, variables and service account."""
    pod = json.loads(running.kubectl("get", "deployment", "towpath-worker", "-o", "json"))["spec"]["template"]["spec"]
    token = running.kubectl("create", "token", pod["serviceAccountName"]).strip()
    (container,), port = pod["containers"], free_port()
    env = env | {each["name"]: each["value"] for each in container["env"]}
    env |= {"KUBECONFIG": str(running.kubeconfig("worker", token)), "PREFECT_WORKER_QUERY_SECONDS": "1"}
    env |= {"PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1", "PREFECT_WORKER_WEBSERVER_PORT": str(port)}
    with serving([BIN / container["args"][0], *container["args"][1:]], port, running.folder, env) as url:
        assert httpx.get(url + container["livenessProbe"]["httpGet"]["path"]).is_success
        yield
