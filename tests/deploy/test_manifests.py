"""Checks of `deploy/` that need neither a cluster nor a container engine."""

import copy
import json
import os
import re
import shutil
import socket
import tomllib
from contextlib import ExitStack

import grpc
import kubernetes_validate
import pytest
import trustme
import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pointmix import Mixer, PatchMix, Tls
from pointmix_cli.commands.serve import serve
from pointmix_cli.launch import launch_server
from pointmix_proto.errors import Unauthenticated
from pointmix_runtime.system import cpu
from tests.support import ROOT, require_dependency, run_cli, run_command

OLDEST_KUBERNETES_VERSION = "1.27"
NEWEST_KUBERNETES_VERSION = "1.37"
TOKEN = "0123456789abcdef" * 4
PROBES = "startupProbe", "readinessProbe", "livenessProbe"


@pytest.fixture(scope="module")
def manifest_directory(tmp_path_factory):
    """A copy of the manifests, with secrets."""
    require_dependency(shutil.which("kustomize"), "kustomize; .ci/install/deploy.sh installs it")
    directory = tmp_path_factory.mktemp("deploy") / "kubernetes"
    shutil.copytree(ROOT / "deploy/kubernetes", directory, ignore=shutil.ignore_patterns("secrets"))
    secrets = directory / "base/secrets"
    secrets.mkdir()
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(secrets / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(secrets / "tls.crt")
    certificate.private_key_pem.write_to_path(secrets / "tls.key")
    (secrets / "token").write_text(TOKEN + "\n")
    return directory


def render_manifests(manifest_directory):
    return list(yaml.safe_load_all(run_command("kustomize", "build", manifest_directory).stdout))


@pytest.fixture(scope="module", params=["base", "gpu"])
def objects(request, manifest_directory):
    return render_manifests(manifest_directory / request.param)


def get_object(objects, kind):
    """Return the only Kubernetes object of `kind`."""
    (match,) = (item for item in objects if item["kind"] == kind)
    return match


def get_pod_and_container(objects):
    pod = get_object(objects, "Deployment")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container


def get_environment(container):
    return {entry["name"]: entry["value"] for entry in container["env"]}


@pytest.mark.parametrize("version", [OLDEST_KUBERNETES_VERSION, NEWEST_KUBERNETES_VERSION])
def test_every_object_matches_its_schema(objects, version):
    assert len(objects) == 6
    for item in objects:
        assert kubernetes_validate.validate(item, version, strict=True) == version


def test_schema_rejects_misspelled_field(objects):
    invalid_objects = copy.deepcopy(objects)
    get_pod_and_container(invalid_objects)[1]["readinessProbe"]["periodSecs"] = 5
    with pytest.raises(kubernetes_validate.ValidationError, match="periodSecs"):
        kubernetes_validate.validate(
            get_object(invalid_objects, "Deployment"), NEWEST_KUBERNETES_VERSION, strict=True
        )


def test_references_between_objects_are_consistent(objects):
    deployment = get_object(objects, "Deployment")
    service = get_object(objects, "Service")["spec"]
    pod, container = get_pod_and_container(objects)
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    budget = get_object(objects, "PodDisruptionBudget")["spec"]
    assert labels == service["selector"] == budget["selector"]["matchLabels"]
    assert service["clusterIP"] == "None"
    target = get_object(objects, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]
    assert target["name"] == deployment["metadata"]["name"]
    assert {item["metadata"]["name"] for item in objects if item["kind"] == "Secret"} == {
        volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume
    }
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    environment = get_environment(container)
    assert environment["POINTMIX_LISTEN"] == f"0.0.0.0:{ports[service['ports'][0]['targetPort']]}"
    assert service["ports"][0]["port"] == ports["grpc"]  # a headless service maps no ports
    assert {container[name]["grpc"]["port"] for name in PROBES} == {ports["health"]}
    assert ports["health"] == int(environment["POINTMIX_HEALTH_PORT"])
    assert ports["metrics"] == int(environment["POINTMIX_METRICS_PORT"])
    assert pod["terminationGracePeriodSeconds"] > float(environment["POINTMIX_DRAIN_SECONDS"])
    assert environment.keys() <= {f"POINTMIX_{option.name.upper()}" for option in serve.params}
    on_gpu = environment.get("POINTMIX_DEVICE") == "cuda"
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == on_gpu
    assert container["image"] == ("pointmix:gpu" if on_gpu else "pointmix:cpu")


def test_thread_count_on_large_node_equals_cpu_request(objects, tmp_path, monkeypatch):
    resources = get_pod_and_container(objects)[1]["resources"]
    quota_path = tmp_path / "cpu.max"
    quota_path.write_text(f"{int(resources['limits']['cpu']) * 100_000} 100000")
    monkeypatch.setattr(cpu, "_CGROUP_QUOTA_PATH", quota_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    assert cpu.get_thread_count() == int(resources["requests"]["cpu"])


def test_server_with_pod_settings_passes_probes(manifest_directory, batch):
    _, container = get_pod_and_container(render_manifests(manifest_directory / "base"))
    secrets = manifest_directory / "base/secrets"
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        health_port, metrics_port = (str(listener.getsockname()[1]) for listener in listeners)
    overrides = {"LISTEN": "127.0.0.1:0", "HEALTH_PORT": health_port, "METRICS_PORT": metrics_port}
    mount_pattern = "|".join(
        mount["mountPath"] for mount in container["volumeMounts"] if mount.get("readOnly")
    )
    environment = dict(os.environ)
    for name, value in get_environment(container).items():
        value = re.sub(f"^({mount_pattern})/", f"{secrets}/", value)
        environment[name] = overrides.get(name.removeprefix("POINTMIX_"), value)

    options = [("grpc.enable_http_proxy", 0)]
    with (
        launch_server(env=environment) as server,
        grpc.insecure_channel(f"127.0.0.1:{health_port}", options) as health_channel,
    ):
        for name in PROBES:
            request = HealthCheckRequest(service=container[name]["grpc"].get("service", ""))
            response = HealthStub(health_channel).Check(request, timeout=60)
            assert response.status == HealthCheckResponse.SERVING
        mixer_options = {
            "num_classes": 4,
            "address": server.address,
            "tls": Tls(secrets / "ca.pem"),
        }
        with Mixer(PatchMix(prob=1), token=TOKEN, **mixer_options) as mixer:
            assert mixer(*batch).mixed.all()
        with Mixer(PatchMix(), **mixer_options) as mixer, pytest.raises(Unauthenticated):
            mixer(*batch)
        process = run_cli(
            *("loadtest", server.address, "--seconds", 0.1, "--concurrency", 1, "--clouds", 32),
            *("--tls-ca", secrets / "ca.pem", "--token-file", secrets / "token", "--stream"),
        )
        assert TOKEN not in process.stdout + process.stderr


def test_images_include_wheel_sources_and_run_as_non_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    included_paths = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(included_paths) == {
        *packages,
        "pyproject.toml",
        "constraints.txt",
        "README.md",
        "LICENSE",
    }

    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    extras = ",".join(re.findall(r"/source\[(.*)]", dockerfile)).split(",")
    assert {"cpu", "cuda", "server"} <= set(extras)
    assert set(extras) <= set(project["project"]["optional-dependencies"])
    for target in ("cpu", "gpu"):
        stage = dockerfile.split(f" AS {target}\n")[1].split("\nFROM ")[0]
        assert "\nUSER 10001:10001\n" in stage
        name, *flags = json.loads(stage.split("\nCMD ")[1])
        assert name == serve.name
        assert not serve.make_context(name, flags).params["insecure"]


def test_every_image_stage_uses_project_python():
    header, *stages = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")
    assert f"ARG PYTHON={(ROOT / '.python-version').read_text()}" in header
    for stage in stages:
        if not stage.startswith("python:${PYTHON}-"):
            assert "\nARG PYTHON\n" in stage  # a global ARG is empty inside a stage without this
            assert "python${PYTHON}" in stage
            assert "python3" not in stage


def test_every_requirement_of_every_extra_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {
        canonicalize_name(name): version for name, version in (line.split("==") for line in lines)
    }
    for requirement_lines in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, requirement_lines):
            if requirement.name != "pointmix":
                assert pins[canonicalize_name(requirement.name)] in requirement.specifier
