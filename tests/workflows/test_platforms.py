"""Jobs on machines with an unusable GPU, a failing kernel, or no idle core."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.platforms import STUBS, install_stub
from tests.sources import TINY_STUDY, format_set_options

pytestmark = pytest.mark.process
JETRAY_COMMAND = [sys.executable, "-c", "from jetray.cli import app; app()"]


def run_jetray(*arguments, environment=None):
    command = [*JETRAY_COMMAND, *arguments, *format_set_options(TINY_STUDY)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3000)
    print(result.stdout, result.stderr)
    assert "Traceback" not in result.stderr
    return result


def read_manifests(run_directory, pattern):
    paths = run_directory.glob(f"stages/{pattern}/manifest.json")
    return [json.loads(path.read_text()) for path in paths]


def test_check_selects_cpu_on_apple_silicon(tmp_path):
    patches, cause = STUBS["apple_silicon"]
    result = run_jetray("check", environment=install_stub(patches, tmp_path))
    assert result.returncode == 0
    assert re.fullmatch(r"```text\njetray \d.*\n```\n", result.stdout, re.S)
    assert f"GPUs: 1\nNode 1: its GPUs are unusable: {cause}\n" in result.stdout
    assert "A study will use the CPU." in result.stdout
    assert "triton_sampler: not used on this device" in result.stdout
    assert re.search(r"training [1-9][\d,]*, sampling [1-9][\d,]*, scoring [1-9]", result.stdout)


def test_check_rejects_gpu_device_with_old_driver(tmp_path):
    patches, cause = STUBS["old_driver"]
    environment = install_stub(patches, tmp_path)
    result = run_jetray("check", "--set", "resources.device=gpu", environment=environment)
    assert result.returncode == 1
    error_line = result.stdout.splitlines()[-2]  # the last line inside the bug report's fences
    assert error_line.startswith("Error: resources.device is gpu, but no GPU is usable: torch")
    assert cause in error_line


@pytest.mark.slow
@pytest.mark.parametrize("platform", STUBS)
def test_study_uses_cpu_if_gpu_is_unusable(platform, source_directory, tmp_path):
    patches, cause = STUBS[platform]
    environment = install_stub(patches, tmp_path / "stub")
    options = ["--data", source_directory, "--out", tmp_path / "run"]
    result = run_jetray("run", "demo", *options, environment=environment)
    assert result.returncode == 0
    (line,) = (line for line in result.stderr.splitlines() if "CPU" in line)
    assert line.startswith("  Running on the CPU: ")
    assert cause in line
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.slow
def test_study_reports_accelerated_path_fallbacks(source_directory, tmp_path):
    """The stubs enable FlashAttention and Triton on the CPU, where both raise when called."""
    patches = {
        "jetray.density.nn.attention": "module.supports_flash = lambda _: True",
        "jetray.density.gpu.cuda": "module.has_triton = lambda _: True",
    }
    options = format_set_options(["density.training.precision=bfloat16", "resources.device=cpu"])
    environment = install_stub(patches, tmp_path / "stub")
    run_directory = tmp_path / "run"
    options += ["--data", source_directory, "--out", run_directory]
    result = run_jetray("run", "demo", *options, environment=environment)
    assert result.returncode == 0
    fallbacks = re.findall(r"Using the plain path in place of (\w+): (.*)", result.stderr)
    assert [path for path, _ in fallbacks] == ["flash_attention", "triton_sampler"]
    (density_manifest,) = read_manifests(run_directory, "density-*")
    assert density_manifest["summary"]["precision"] == "float32"
    assert density_manifest["summary"]["fallbacks"] == dict(fallbacks[:1])
    (synthetic_manifest,) = read_manifests(run_directory, "synthetic-test-*")
    actual = [record["facts"]["sampler_fallbacks"] for record in synthetic_manifest["files"]]
    assert actual == [dict(fallbacks[1:])] * 2


@pytest.mark.slow
def test_study_finishes_under_cpu_contention(source_directory, tmp_path):
    with ExitStack() as stack:
        for _ in range(8):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(process.kill)
        result = run_jetray("run", "demo", "--data", source_directory, "--out", tmp_path)
    assert result.returncode == 0
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_connect_to_ray_waits_for_slow_agents_and_dashboard(tmp_path):
    """The delay exceeds Ray's timeouts: 15 s and 30 s for agents, and 60 s for the dashboard."""
    delay_patch = """
        import sys, time
        if sys.argv[0].endswith(("dashboard/agent.py", "agent/main.py", "dashboard.py")):
            time.sleep(65)
    """
    program = """if True:
        import os, ray
        from jetray.runtime.cluster import connect_to_ray
        with connect_to_ray():
            assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
            assert ray._private.worker.get_dashboard_url()
    """
    environment = install_stub({"ray": delay_patch}, tmp_path)
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0
