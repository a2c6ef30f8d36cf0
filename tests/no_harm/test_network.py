"""Nothing is published, downloads are kept, and --offline holds. All against loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, kinds, snapshot
from mock_server import MockServer, Trap

import willfit
from willfit.probe.uploads.reads import is_login, is_read

PYTHON = sys.executable


def run(write, source, **options):
    write(source)
    return willfit.check([PYTHON, "job.py"], gpu="T4", offline=True, **options)


def test_hub_uploads_seem_to_work_and_send_nothing(write, server):
    result = run(
        write,
        """
        from huggingface_hub import HfApi, ModelCard, create_repo, upload_file
        from huggingface_hub.utils import EntryNotFoundError
        name = create_repo("me/model", exist_ok=True).repo_id
        upload_file(path_or_fileobj=b"garbage", path_in_repo="model.bin", repo_id=name)
        print(HfApi().upload_folder(repo_id=name, folder_path=".", run_as_future=True).result())
        HfApi().delete_repo("me/other")
        HfApi().delete_space_secret("me/space", "key")
        try:
            ModelCard.load(name)
        except EntryNotFoundError:
            print("no card yet")
        """,
    )
    assert result.output == f"{server.url}/me/model/commit/0\nno card yet\n"
    assert server.requests == []
    assert [(item.kind, item.subject) for item in result.held_back][:3] == [
        ("upload", "me/model"),
        ("upload", "me/other"),
        ("request", "DELETE 127.0.0.1"),
    ]


def test_http_writes_are_held_back_unless_the_host_is_allowed(write, server):
    server.files["data"] = b"read"
    source = f"""
        from urllib.request import urlopen
        print(urlopen("{server.url}/data").read(), urlopen("{server.url}/secret/data", b"x").read())
    """
    held = run(write, source)
    assert (held.output, server.writes) == ("b'read' b'{}'\n", [])
    assert "secret" not in str(held.held_back)
    allowed = run(write, source, allow_host=[server.url])
    assert (allowed.output, server.writes) == ("b'read' b'read'\n", [("POST", "/secret/data")])


def test_one_pooled_connection_carries_reads_and_no_write(write, server):
    server.files |= {"data": b"read", "token": b"granted"}
    result = run(
        write,
        f"""
        import asyncio, http.client, httpx2, socket, threading
        from concurrent.futures import ThreadPoolExecutor
        def use(client):
            client.put("/data", content=b"x")
            client.get("/data", headers={{"Upgrade": "websocket"}})
            client.get("/bot/sendMessage?text=done")
            client.post("/api/runs/7/token", json={{"loss": 1}})
            login = client.post("/token", data={{"grant_type": "client_credentials"}})
            return client.get("/data").text, login.text
        with httpx2.Client(base_url="{server.url}") as client, ThreadPoolExecutor(4) as pool:
            print(set(pool.map(use, [client] * 4)))

        async def raw():
            reader, writer = await asyncio.open_connection("127.0.0.1", {server.server_port})
            writer.write(b"DELETE /data HTTP/1.0\\r\\n\\r\\n")
            return (await reader.read()).split()[2].decode()
        async def beside_reads():
            async with httpx2.AsyncClient(base_url="{server.url}") as client:
                read, other, _ = await asyncio.gather(client.get("/data"), raw(), client.put("/"))
            print(read.text, other)
        asyncio.run(beside_reads())

        line = http.client.HTTPConnection("127.0.0.1", {server.server_port})
        for request in [("GET", "/data"), ("POST", "/token", "loss=1"), ("GET", "/data"),
                        ("POST", "/token", "grant_type=password")]:
            line.request(*request)
            print(line.getresponse().read().decode().isalpha())
        line.putrequest("GET", "/data")
        line.putheader("X-HTTP-Method-Override", "DELETE")
        line.endheaders()
        print(line.getresponse().read().decode().isalpha())
        line.connect()
        line.send(b"DELETE /data HTTP/1.0\\r\\n\\r\\n")
        line.sock.recv(1)
        """,
    )
    expected = "{('read', 'granted')} read Forbidden True False True True False"
    assert result.output.split() == expected.split()
    assert sorted(server.requests) == [("GET", "/data")] * 7 + [("POST", "/token")] * 5


def test_python_reads_through_a_proxy_and_does_not_write(write, server, monkeypatch):
    server.files["data"] = b"read"
    monkeypatch.setenv("http_proxy", server.url)
    with MockServer() as beyond:
        write(
            f"""
            import httpx2, urllib.request as standard
            url = "{beyond.url}/data"
            print(httpx2.get(url).text, standard.urlopen(url).read().decode())
            httpx2.put(url), standard.urlopen(url, b"x")
            """
        )
        result = willfit.check([PYTHON, "job.py"], gpu="T4")
    assert result.output == "read read\n"
    assert (server.requests, beyond.requests) == ([("GET", f"{beyond.url}/data")] * 2, [])
    assert {item.flag for item in result.held_back} == {f"--allow-host {beyond.url[7:]}"}


@pytest.mark.parametrize(
    ("request_line", "reads"),
    [
        ("GET /org/push/resolve/main/update?download=true", True),
        ("GET /api/models/org/send-model/tree/main?recursive=true", True),
        ("GET https://host/bucket/settings?X-Amz-Signature=1&list-type=2", True),
        ("GET /bucket/subject-1.set?X-Amz-Signature=1", True),
        ("GET /download/storage/v1/b/bucket/o/update?alt=media", True),
        ("GET /datasets/posts", True),
        ("GET /data/update.csv", True),
        ("GET /w/api.php?action=query", True),
        ("POST /api/datasets/org/name/paths-info/main", True),
        ("POST /api/buckets/org/name/paths-info", True),
        ("POST /hooks/paths-info/main", False),
        ("DELETE /api/models/org/name/paths-info/main", False),
        ("GET /api/models/org/name/xet-write-token/main", False),
        ("GET /bot1:a/sendDocument", False),
        ("GET http://host/trigger/done/with/key/k", False),
        ("GET /job/train/build?token=t", False),
        ("GET /key.send", False),
        ("GET /0a1b2c3d-0000-4000-8000-0a1b2c3d4e5f/fail", False),
        ("GET /api/push/key?status=up", False),
        ("GET /hook?message=done", False),
        ("GET /index.php?id=1&action=delete", False),
        ("PURGE /data", False),
    ],
)
def test_which_requests_are_reads(request_line, reads):
    assert is_read(*request_line.split()) == reads


def test_a_login_is_known_by_its_body_or_its_header():
    refresh = b"grant_type=refresh_token&refresh_token=r"
    assert is_login("POST", "oauth2.googleapis.com", "/token", [], refresh)
    assert not is_login("POST", "id.example", "/token", [], refresh)
    assert is_login("POST", "id.example", "/oauth2/token", [], "grant_type=client_credentials")
    assert not is_login("POST", "id.example", "/runs", [], "grant_type=client_credentials")
    assert not is_login("DELETE", "id.example", "/token", [], "grant_type=client_credentials")
    assert not is_login("POST", "id.example", "/token", [], None)
    assert is_login("PUT", "", "/latest/api/token", ["X-aws-ec2-metadata-token-ttl-seconds"], None)
    assert not is_login("PUT", "", "/latest/api/token", [], None)


def test_buckets_are_read_but_not_written_though_the_native_client_is_on(
    write, server, monkeypatch
):
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    listing = [{"type": "file", "path": "a.bin", "size": 7, "xetHash": "0" * 64}]
    server.files |= {"paths-info": json.dumps(listing).encode(), "a.bin": b"trained"}
    result = run(
        write,
        """
        import huggingface_hub as hub, hf_xet, os
        name = hub.create_bucket("me/saved").bucket_id
        hub.batch_bucket_files(name, add=[("job.py", "best.pt")], delete=["old.pt"])
        hub.download_bucket_files(name, [("a.bin", "here/a.bin")])
        print("got", open("here/a.bin").read(), flush=True)
        os.environ["HF_XET_CLIENT_RETRY_MAX_ATTEMPTS"] = "0"
        try:  # past willfit's stand-in, to the native client
            hub.HfApi()._batch_bucket_files(name, add=[("job.py", "best.pt")])
        except Exception:
            print("no upload")
        """,
    )
    assert "got trained\n" in result.output
    assert result.output.endswith("no upload\n")
    assert server.requests == [
        ("POST", "/api/buckets/me/saved/paths-info"),
        ("GET", "/buckets/me/saved/resolve/a.bin"),
    ]
    held = {(item.kind, item.subject) for item in result.held_back}
    assert held >= {("upload", "me/saved"), ("refused", server.url[7:])}


def test_a_job_that_goes_on_without_what_it_asked_for_gets_no_fits(check, server):
    server.files |= {"notify": b"", "rows": b'{"rows": 4096}'}
    source = f"""
        import json, socket, urllib.request
        urllib.request.urlopen("{server.url}/notify", b"started")
        rows = json.load(urllib.request.urlopen("{server.url}/rows", b"query")).get("rows", 1)
        line = socket.create_connection(("localhost", {server.server_port}))
        line.send(b"GET /rows HTTP/1.0\\r\\n\\r\\n")
        torch.ones(rows, 1024, device="cuda")
    """
    refused, port = check(source), server.server_port
    assert (refused.verdict, kinds(refused.gaps)) == ("unknown", ["refused"] * 2)
    assert f"--allow-host 127.0.0.1:{port}." in refused.gaps[0].text
    assert (
        f"--allow-read localhost:{port} or --allow-host localhost:{port}." in refused.gaps[1].text
    )
    allowed = check(source, allow_host=[f"127.0.0.1:{port}"])
    assert (allowed.verdict, allowed.peak.allocated_bytes) == ("fits", 4096 * 1024 * 4)


def test_a_made_up_answer_costs_the_verdict_only_if_the_job_looks_into_it(write, server):
    ways = [
        "urlopen(url, b'x').read()",
        "list(urlopen(url, b'x'))",
        "urlretrieve(url + '/send')",
        "httpx2.post(url).text",
        "httpx2.post(url).json()",
        "asyncio.run(httpx2.AsyncClient().post(url)).content",
    ]
    unread = ["urlopen(url, b'x').status", "httpx2.post(url).raise_for_status()"]
    source = "import asyncio, httpx2\nfrom urllib.request import urlopen, urlretrieve\n"
    traps = [Trap() for _ in ways + unread]
    places = ["{}:{}".format(*trap.address) for trap in traps]
    for place, way in zip(places, ways + unread, strict=True):
        source += f"url = 'http://{place}'; {way}\n"
    result = run(write, source)
    read = [item.flag.split()[1] for item in result.held_back if item.kind == "answer"]
    assert read == places[: len(ways)]
    assert not any(trap.arrivals() for trap in traps)
    assert kinds(result.held_back).count("request") == len(ways + unread)
    assert kinds(result.gaps) == ["refused"] * len(ways)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_does_not_push(write, server):
    identity = "-c user.name=test -c user.email=test@example.invalid"
    script = (
        f"git init -q && git {identity} commit -qm x --allow-empty && git push {server.url}/r HEAD"
    )
    result = willfit.check(["sh", "-c", script], gpu="T4", offline=True)
    assert "held-back-by-willfit" in result.output
    assert server.requests == []


DOWNLOADS = """
import huggingface_hub, os, torch
path = huggingface_hub.hf_hub_download("org/model", "weights.bin")
os.makedirs(torch.hub.get_dir() + "/checkpoints", exist_ok=True)
cached = torch.hub.get_dir() + "/checkpoints/resnet.pth"
if not os.path.exists(cached):
    torch.hub.download_url_to_file(os.environ["HF_ENDPOINT"] + "/weights.bin", cached)
print(open(path).read(), open(cached).read())
"""


def test_downloads_reach_their_real_cache_and_nothing_else_does(write, server):
    server.files["weights.bin"] = b"trained"
    litter = """
torch.save(1, torch.hub.get_dir() + "/checkpoints/mine.pth")
os.makedirs(os.path.expanduser("~/.cache/huggingface/datasets/mapped"))
open(huggingface_hub.hf_hub_download("org/spoilt", "weights.bin"), "w").write("garbage")
folder = torch.hub.get_dir() + "/checkpoints/"
for cache in folder, os.path.dirname(os.path.realpath(path)) + "/":
    for ending in ".partial", ".incomplete":
        torch.save(1, cache + "saved" + ending)
        os.replace(cache + "saved" + ending, cache + "saved" + ending[1])
os.symlink(os.readlink(path), path + ".renamed")
torch.hub.download_url_to_file("file://" + folder + "mine.pth", folder + "copied.pth")
torch.hub.download_url_to_file(os.environ["HF_ENDPOINT"] + "/send", folder + "made-up.pth")
torch.hub.download_url_to_file(os.environ["HF_ENDPOINT"] + "/weights.bin", folder + "edited.pth")
open(folder + "edited.pth", "r+").write("x")
import http.server, threading
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
torch.hub.download_url_to_file(f"http://127.0.0.1:{own.server_port}/job.py", folder + "own.pth")
print("littered")
"""
    assert run(write, DOWNLOADS + litter).output.endswith("littered\n")
    files = {path for path in server.home.rglob("*") if path.is_file()}
    assert {path.read_text() for path in files} == {"trained", "c" * 40}
    assert sorted(path.name[:8] for path in files if path.parent.name != "blobs") == [
        "main",
        "resnet.p",
        "weights.",
    ]
    assert len(files) == 4

    server.requests.clear()
    before = snapshot(server.home)
    spoil = "open(path, 'w').write('garbage'); os.remove(cached)"
    assert run(write, DOWNLOADS + spoil).output.endswith("trained trained\n")
    assert not [path for method, path in server.requests if method == "GET" and "weights" in path]
    assert snapshot(server.home) == before


# In a network namespace of its own, where this address is the test's own interface.
ELSEWHERE = "192.0.2.1"
IN_NAMESPACE = f"""
import fcntl, socket, struct, sys, willfit
sys.path.append({str(ROOT / "tests")!r})
from mock_server import Trap
control = socket.socket()
fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
address = struct.pack("16sHH4s16x", b"lo:1", socket.AF_INET, 0, socket.inet_aton("{ELSEWHERE}"))
fcntl.ioctl(control, 0x8916, address)
traps = Trap(("", 8000)), Trap(("", 8000), socket.SOCK_DGRAM)
for offline, allowed in (False, False), (False, True), (True, True):
    hosts = ["127.0.0.1", "{ELSEWHERE}"] * allowed
    result = willfit.check([sys.executable, "job.py"], gpu="T4", offline=offline, allow_host=hosts)
    held = {{item.subject for item in result.held_back}}
    print([trap.arrivals() for trap in traps], sorted(held))
"""


def test_offline_stops_all_but_loopback(write):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    write(
        f"""
        import contextlib, ctypes, socket, struct
        def attempt(action):
            with contextlib.suppress(OSError):
                action()
        for host in "127.0.0.1", "{ELSEWHERE}":
            attempt(lambda: socket.create_connection((host, 8000)))
            attempt(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (host, 8000)))
        raw, to = socket.socket(), struct.pack("=H2s4s8x", 2, b"\\x1f\\x40", socket.inet_aton(host))
        ctypes.CDLL(None).syscall(42, raw.fileno(), to, 16)
        """
    )
    Path("outer.py").write_text(IN_NAMESPACE)
    default, online, offline = subprocess.check_output(
        [*isolated, PYTHON, "outer.py"], text=True
    ).splitlines()
    assert default == f"[0, 0] ['127.0.0.1:8000', '{ELSEWHERE}:8000']"
    assert online == "[3, 2] []"
    assert offline == f"[1, 1] {[ELSEWHERE]}"
