"""PatchMix through each interface that users call."""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, TensorDataset

from examples.train_pytorch import build_pointnet
from pointmix import PatchMix, Scale, Translate
from pointmix.backends.connection import Connection
from pointmix_cli.launch import launch_server
from pointmix_cli.loadtest.transport import StreamTransport
from pointmix_proto.batch import Clouds, MixRequest, MixSettings
from pointmix_proto.wire import codec

from ..timing import time_interleaved
from .inputs import CLASS_COUNT
from .measure import STEPS, format_mib, format_ms, make_mixer, time_calls

SOURCE_DIRECTORY = Path(__file__).parent
BUILD_DIRECTORY = SOURCE_DIRECTORY.parent.parent / "build/sweep"
SIZES = (2, 1024), (32, 1024), (512, 1024), (32, 8192), (3, 100_000)
STEP = STEPS["PatchMix"]


def benchmark_interfaces(batch_factory):
    """ms for a batch of PatchMix, warm unless it says cold. The first column is the baseline."""
    program = _build_cpp_benchmark()
    for cloud_count, point_count in SIZES:
        points, labels = batch_factory.make_batch(cloud_count, point_count)
        with ExitStack() as stack:
            directory = Path(stack.enter_context(TemporaryDirectory()))
            server = stack.enter_context(launch_server())
            uncached_server = stack.enter_context(launch_server("--cache-mb", "0"))
            mixers = {
                "in process": make_mixer(STEP),
                "unary": make_mixer(STEP, address=server.address),
                "cold, in process": make_mixer(STEP, cold=True),
                "cold, unary": make_mixer(STEP, address=uncached_server.address),
            }
            calls = {
                name: partial(stack.enter_context(mixer), points, labels)
                for name, mixer in mixers.items()
            }
            with ExitStack() as stream_stack:  # gRPC cannot fork while a stream is open
                calls["stream"] = _open_stream(stream_stack, server.address, points, labels)
                seconds = time_calls(calls, 2)
            batch_count = max(int(1 / seconds["unary"]), 4)
            seconds["DataLoader"] = _time_data_loader(mixers["unary"], points, labels, batch_count)
            if program:
                points.tofile(directory / "points")
                command = (
                    program,
                    server.address,
                    directory / "points",
                    cloud_count,
                    point_count,
                    batch_count,
                )
                seconds["C++"] = float(_run_command(*command))
            seconds["`pointmix mix`, cold"] = _time_mix_command(directory, points, labels)
            resident_bytes = psutil.Process(server.process.pid).memory_info().rss
        yield {
            "batch": f"{cloud_count} × {point_count:,}",
            **{name: format_ms(duration) for name, duration in seconds.items()},
            "server's MiB": format_mib(resident_bytes),
        }


def _open_stream(stack, address, points, labels):
    connection = Connection(address)
    channel = stack.enter_context(connection.open_channels()[0])
    stream = StreamTransport(
        connection, channel, f"/{codec.SERVICE_NAME}/Mix", duration_seconds=600
    )
    stack.callback(stream.close)
    settings = MixSettings((STEP,), CLASS_COUNT)
    sizes = np.full(len(points), points.shape[1])

    def mix_batch():
        request = MixRequest(Clouds.from_arrays(points.reshape(-1, 3), sizes), labels, settings, 0)
        return codec.decode_mix_response(stream(codec.encode_mix_request(request)))

    return mix_batch


def _time_data_loader(mixer, points, labels, batch_count):
    """Return the seconds per batch of a DataLoader with one persistent worker, in epoch 2."""
    data = TensorDataset(torch.from_numpy(points), torch.from_numpy(labels))
    loader = DataLoader(
        data,
        batch_sampler=[range(len(points))] * batch_count,
        num_workers=1,
        persistent_workers=True,
        collate_fn=mixer.collate(),
    )
    functions = {"epoch": lambda: sum(1 for _ in loader)}
    return time_interleaved(functions, round_count=1, call_count=1)["epoch"] / batch_count


def _time_mix_command(directory, points, labels):
    """Return the seconds that each further batch adds to `pointmix mix`, without its start-up."""
    extra_batch_count = max(3_000_000 // points.size, 10)
    seconds = []
    for batch_count in (1, 1 + extra_batch_count):
        clouds = np.concatenate([points + np.float32(n / 100) for n in range(batch_count)])
        np.savez(directory / "in.npz", points=clouds, labels=np.tile(labels, batch_count))
        command = "-m", "pointmix_cli", "mix", directory / "in.npz", "--batch-size", len(points)
        start_time = time.perf_counter()
        _run_command(sys.executable, *command, "--out", directory / f"{batch_count}.npz")
        seconds.append(time.perf_counter() - start_time)
    return (seconds[1] - seconds[0]) / extra_batch_count


def _run_command(*command):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True).stdout


def _build_cpp_benchmark():
    if not shutil.which("grpc_cpp_plugin"):
        print("C++ is skipped: .ci/install/cpp.sh installs what it needs", file=sys.stderr)
        return None
    _run_command(
        "cmake", "-S", SOURCE_DIRECTORY, "-B", BUILD_DIRECTORY, "-DCMAKE_BUILD_TYPE=Release"
    )
    _run_command("cmake", "--build", BUILD_DIRECTORY, "-j2")
    return BUILD_DIRECTORY / "time_calls"


def benchmark_training_step(batch_factory):
    """A step of the example's PointNet on one core, through `mixer.wrap`, warm."""
    points, labels = batch_factory.make_batch(320)
    data = TensorDataset(torch.from_numpy(points), torch.from_numpy(labels))
    batches = list(DataLoader(data, 32))
    model = build_pointnet(CLASS_COUNT)
    optimizer = torch.optim.AdamW(model.parameters())
    thread_count = torch.get_num_threads()

    def run_epoch(source):
        for clouds, soft_labels in source:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(clouds.mT), soft_labels).backward()
            optimizer.step()

    recipe = [PatchMix(), Scale(), Translate()]
    with launch_server() as server, make_mixer(recipe, address=server.address) as remote:
        local = make_mixer(recipe)
        for mixer in (local, remote):
            mixer.analyze(points)
        sources = {
            "mixed beforehand": list(local.wrap(batches)),
            "in process": local.wrap(batches),
            "through a server": remote.wrap(batches),
        }
        torch.set_num_threads(1)
        functions = {name: partial(run_epoch, source) for name, source in sources.items()}
        seconds = time_interleaved(functions, round_count=10, call_count=1)
        torch.set_num_threads(thread_count)
    for name, epoch_seconds in seconds.items():
        slowdown = epoch_seconds / seconds["mixed beforehand"] - 1
        yield {
            "batches": name,
            "ms": format_ms(epoch_seconds / len(batches)),
            "slower by": f"{slowdown:.1%}",
        }
