"""Two replicas behind real nginx, as deploy/nginx.conf sets them up."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.fake_server import FakeServer
from tests.samples import ROOT
from tests.serving import Client, callwright, free_port, in_process, in_thread

NAMES = ("first", "second")
FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def behind_nginx(folder, *flags):
    """Each replica has a scripted backend of its own, which answers with the replica's name."""
    address = f"127.0.0.1:{free_port()}"
    text = (ROOT / "deploy" / "nginx.conf").read_text().replace("127.0.0.1:8080", address)
    backends, replicas, urls = {}, {}, {}
    with ExitStack() as stack:
        for name, port in zip(NAMES, (8484, 8485), strict=True):
            backends[name] = FakeServer(script=[name])
            backend = stack.enter_context(in_thread(backends[name]))
            replica = callwright("--backend", backend, *flags)
            urls[name], replicas[name] = stack.enter_context(replica)
            text = text.replace(f"127.0.0.1:{port} ", f"{urls[name].removeprefix('http://')} ")
        folders = "".join(f"{name}_temp_path {name};" for name in FOLDERS)
        main = f"daemon off; pid pid; events {{}} http {{ access_log off; {folders}\n{text} }}"
        (folder / "nginx.conf").write_text(main)
        command = ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
        stack.enter_context(in_process(command, f"http://{address}/ready"))
        client = stack.enter_context(Client(f"http://{address}"))
        yield SimpleNamespace(client=client, backends=backends, replicas=replicas, urls=urls)
