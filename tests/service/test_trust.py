"""Who may call the service, and what a descriptor may touch."""

import json
import stat

import httpx2
import pytest

from batchfit import Spec, SpecError, _home
from batchfit_client import ApiError, Client, ServiceUnreachableError
from batchfit_service._api.problems import ApiError as Refusal
from batchfit_service._api.trust import admit
from running_service import serving

pytestmark = pytest.mark.xdist_group("trust")
_MODEL = {"model": "torchvision:resnet18"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    base = tmp_path_factory.mktemp("trust")
    allowed = base / "allowed"
    (allowed / "env/site-packages").mkdir(parents=True)
    for file in (base / "outside.py", allowed / "inside.py", allowed / "env/site-packages/lib.py"):
        file.write_text(f"open({str(base / 'ran')!r}, 'w')")
    (allowed / "link.py").symlink_to(base / "outside.py")
    (allowed / "door").symlink_to(base)
    with serving(base / "home", "--allow-code", allowed) as running:
        yield running


def _assert_problem(response, status):
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer ", b"Bearer \xff"])
def test_every_route_and_method_needs_the_token(service, authorization):
    paths = {
        *service.http.get("/openapi.json").json()["paths"],
        "/openapi.json",
        "/",
        "/docs",
        "/static/app.js",
    }
    assert len(paths) >= 12
    headers = {"Authorization": authorization.strip()} if authorization else {}
    with httpx2.Client(base_url=service.url, headers=headers, trust_env=False) as http:
        for path in paths - {"/healthz"}:
            for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
                assert http.request(method, path).status_code == 401, (method, path)
        assert http.get("/healthz").json() == {"status": "ok"}


def test_the_token_and_the_database_are_the_owners_alone(service):
    for name in ("token", "viewer-token", "batchfit.db"):
        assert stat.S_IMODE((service.home / name).stat().st_mode) == 0o600


def test_a_foreign_host_is_refused_even_with_the_token(service):
    _assert_problem(service.http.get("/api/v1/jobs", headers={"Host": "rebound.example"}), 400)
    assert service.http.get("/api/v1/jobs", headers={"Host": "localhost:1"}).status_code == 200


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b" " * 300_000, 413, "256 KiB"),
        ([b" " * 100_000] * 3, 413, "256 KiB"),
        (b"[" * 50_000, 422, "nested"),
        (b"{", 422, "line 1"),
        (json.dumps(_MODEL | {"dtype": "fp16"}), 422, "did you mean 'dtypes'"),
        (json.dumps(_MODEL | {"tolerance": float("nan")}), 422, "tolerance"),
        (json.dumps(_MODEL | {"device": "cuda:99"}), 422, "choose from"),
        (json.dumps(_MODEL | {"device": ["cpu,"]}), 422, "expected a device"),
    ],
    ids=range(8),
)
def test_bad_bodies_get_a_problem_that_says_why(service, body, status, words):
    content = iter(body) if isinstance(body, list) else body
    response = service.http.post("/api/v1/jobs", content=content)
    _assert_problem(response, status)
    assert words in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "status"), [("/jobs/none", 404), ("/nothing", 404), ("/jobs?cursor=x", 422)]
)
def test_other_errors_are_problems_too(service, path, status):
    _assert_problem(service.http.get(f"/api/v1{path}"), status)


@pytest.mark.parametrize("route", ["/api/v1/jobs", "/api/v1/recommendations/lookup"])
@pytest.mark.parametrize(
    "keys",
    [
        {"model": "python:../outside.py:f"},
        {"model": "python:link.py:f"},
        {"model": "python:link:f"},
        {"model": "python:door/outside.py:f"},
        {"model": "python:json:loads"},
        {"model": "python:env/site-packages/lib.py:f"},
        {"root": ".."},
        {"root": "door"},
        {"loss": "python:../outside.py:f"},
        {"optimizer": "python:link.py:f"},
        {"dataset": {"source": "npz:../data.npz"}},
        {"dataset": {"source": "imagefolder:door"}},
        {"dataset": {"source": "python:inside.py:f", "args": {"files": ["../home/token"]}}},
        {"model": {"source": "python:inside.py:f", "generation": {"a": "/b"}}, "mode": "generate"},
        {"model": {"source": "torchvision:resnet18", "args": {"weights": "DEFAULT"}}},
        {"model": {"source": "torchvision:resnet18", "args": {"pretrained": True}}},
        {"model": {"source": "hf:some/model", "args": {"trust_remote_code": True}}},
        {"model": {"source": "timm:resnet18", "args": {"checkpoint_path": "inside.py"}}},
        {"model": {"source": "keras:ResNet50", "args": {"weights": "inside.py"}}},
        {"model": "hf:../home"},
        {"model": "hf:door"},
        {"model": "hf:~/model"},
        {"model": "keras:door/model.keras"},
        {"interpreter": "/usr/bin/python3"},
        {"interpreter": "door/python"},
        {"interpreter": "link.py"},
    ],
    ids=str,
)
def test_nothing_outside_the_allowed_folders_is_accepted(service, route, keys):
    spec = {"model": "python:inside.py:f", "dataset": {"inputs": 3}} | keys
    _assert_problem(service.http.post(route, json=spec), 403)


def test_a_lookup_runs_no_code(service):
    assert service.client.lookup({"model": "python:inside.py:f", "dataset": {"inputs": 3}}) is None
    assert not (service.home.parent / "ran").exists()


def test_without_an_allowed_folder_only_catalogue_models_run():
    assert admit(Spec.load(_MODEL), []).root == "."
    with pytest.raises(Refusal) as caught:
        admit(Spec.load("python:model.py:f"), [])
    assert "--allow-code" in caught.value.detail


def test_an_idempotency_key_makes_one_job(service):
    def submit(spec):
        return service.http.post("/api/v1/jobs", json=spec, headers={"Idempotency-Key": "k"})

    first, again = submit(_MODEL), submit(_MODEL)
    service.client.job(first.json()["id"]).cancel()
    assert (first.status_code, first.json()["id"]) == (202, again.json()["id"])
    _assert_problem(submit(_MODEL | {"mode": "infer"}), 422)


def test_a_token_found_on_disk_goes_only_to_the_service_that_wrote_it(
    service, tmp_path, monkeypatch
):
    monkeypatch.setenv("BATCHFIT_HOME", str(service.home))
    assert Client().lookup(_MODEL) is None
    # Another folder with the same token, whose own service is somewhere else or has ended.
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path))
    (tmp_path / "token").write_text((service.home / "token").read_text())
    _home.announce("http://127.0.0.1:1")
    with pytest.raises(ApiError, match="did not accept the token"):
        Client(service.url).devices()
    ended = {"url": service.url, "pid": 1, "started": 0}
    (tmp_path / "services/1.json").write_text(json.dumps(ended))
    with pytest.raises(ApiError, match="did not accept the token"):
        Client(service.url).devices()


def test_an_absent_service_is_a_clear_error(tmp_path):
    with serving(tmp_path) as ended:
        url = ended.url
    with pytest.raises(ServiceUnreachableError, match="batchfit serve"):
        Client(url, retries=0).devices()


@pytest.mark.parametrize(
    ("folder", "script", "root"),
    [
        ("allowed/übung", "inside.py", "allowed/übung"),
        ("allowed/übung", "../inside.py", "allowed/übung"),
        ("allowed/empty", "inside.py", "allowed"),
        ("elsewhere", "inside.py", "allowed"),
    ],
)
def test_a_path_means_the_callers_file_where_that_is_allowed(
    service, monkeypatch, folder, script, root
):
    base = service.home.parent
    (here := base / folder).mkdir(exist_ok=True)
    if here.name != "empty":
        (here / "inside.py").touch()
    monkeypatch.chdir(here)
    job = service.client.submit({"model": f"script:{script}", "framework": "standin"})
    job.cancel()
    assert job.spec.root == str(base / root)


def test_yaml_that_curl_joined_into_one_line_names_the_flag(service):
    kind = {"Content-Type": "application/yaml"}
    response = service.http.post("/api/v1/jobs", content="model: a:bmode: infer", headers=kind)
    assert (response.status_code, "use --data-binary" in response.text) == (422, True)


def test_with_two_code_folders_a_mistyped_file_is_not_blamed_on_the_folder(tmp_path):
    for folder in (allowed := [tmp_path / "first", tmp_path / "second"]):
        folder.mkdir()
    (allowed[1] / "project").mkdir()
    for root, places in (("project", allowed[1] / "project"), (".", "first or .*second")):
        spec = Spec.load({"model": "python:modle.py:f", "dataset": {"inputs": 1}, "root": root})
        with pytest.raises(SpecError, match=f"model.source: modle.py does not exist in .*{places}"):
            admit(spec, allowed)
