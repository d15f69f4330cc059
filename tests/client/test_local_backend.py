"""The bundle, thread count and device of the in-process backend, in each kind of process."""

import gc
import multiprocessing
import pickle
import shutil
import weakref
from concurrent.futures import ProcessPoolExecutor

import pytest
from torch.utils.data import DataLoader

from pointmix import BundleError, Mixer, MixSwap, PatchMix
from pointmix.backends import local
from pointmix_runtime.bundle import STARTER_DIRECTORY, Bundle
from pointmix_runtime.shapes import generate_shapes
from tests.support import TIMEOUT_SECONDS, assert_same_bytes


class PipelineStub:
    """Opens no engine. `describe` returns the thread count and device that it was created with."""

    def __init__(self, bundle, *, thread_count, device, **options):
        self._settings = thread_count, device

    def describe(self):
        return self._settings


@pytest.fixture
def make_stub_mixer(monkeypatch):
    """Return a factory of mixers that use `PipelineStub`, in this process and in forked ones."""
    monkeypatch.setattr(local, "Pipeline", PipelineStub)
    return lambda **options: Mixer([], num_classes=2, **options)


@pytest.mark.parametrize("thread_count", [None, 1, 3])
def test_threads_is_passed_to_pipeline(make_stub_mixer, thread_count):
    """For the pipeline, None means all cores."""
    assert make_stub_mixer(threads=thread_count).describe() == (thread_count, "auto")


def test_threads_does_not_change_result():
    points, labels = generate_shapes(24, 256)
    results = []
    for thread_count in (1, 3):
        with Mixer(PatchMix(prob=1), num_classes=24, threads=thread_count) as mixer:
            results.append(mixer(points, labels, key=0))
    assert_same_bytes(*results)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (1, "cpu")),
        ({"threads": 3}, (3, "cpu")),
        ({"device": "cuda:1"}, (1, "cuda:1")),
        ({"engine": "tensorrt"}, (1, "auto")),
    ],
)
def test_data_loader_worker_defaults_to_one_thread_and_cpu(make_stub_mixer, options, expected):
    mixer = make_stub_mixer(**options)
    mixer.describe()  # the worker must not reuse the pipeline of its parent
    [actual] = DataLoader(
        [0],
        num_workers=1,
        collate_fn=lambda _: mixer.describe(),
        multiprocessing_context="fork",
        timeout=TIMEOUT_SECONDS,
    )
    assert actual == expected


def test_plain_daemon_process_keeps_defaults(make_stub_mixer):
    """DataLoader workers are daemons, but a daemon need not be a DataLoader worker."""
    mixer = make_stub_mixer()
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    process = context.Process(target=lambda: queue.put(mixer.describe()), daemon=True)
    process.start()
    actual = queue.get(timeout=TIMEOUT_SECONDS)
    process.join()
    assert actual == (None, "auto")


def test_deleted_mixer_frees_pipeline_without_garbage_collection(batch, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    mixer = Mixer([], num_classes=4)
    mixer.analyze(batch[0])
    pipeline_reference = weakref.ref(mixer._session.backend._pipeline.get())
    del mixer
    assert pipeline_reference() is None


POINTS, LABELS = generate_shapes(2, 64)[0], [0, 0]


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(STARTER_DIRECTORY, tmp_path / "bundle")


def make_swap_mixer(**options):
    """Return a mixer that opens the divider, and not the teacher, in its first call."""
    return Mixer(MixSwap(prob=1), num_classes=1, **options)


def overwrite_files(directory):
    for path in directory.iterdir():
        path.write_bytes(b"overwritten")


def change_manifest(directory):
    path = directory / "manifest.json"
    path.write_text(path.read_text().replace('"groups": 64', '"groups": 32'))


@pytest.mark.parametrize("change_directory", [overwrite_files, change_manifest, shutil.rmtree])
def test_mixer_and_its_copies_keep_their_bundle(bundle_directory, change_directory):
    mixer = make_swap_mixer(bundle=bundle_directory)
    make_swap_mixer(bundle=bundle_directory)  # has its own snapshot, and is deleted at once
    change_directory(bundle_directory)
    expected = make_swap_mixer()(POINTS, LABELS, key=0)
    for each in (mixer, pickle.loads(pickle.dumps(mixer))):
        assert_same_bytes(each(POINTS, LABELS, key=0), expected)
        assert each.describe().bundle == Bundle.open().digest


def test_torch_engine_keeps_its_bundle(bundle_directory):
    mixer = make_swap_mixer(bundle=bundle_directory, engine="torch")
    overwrite_files(bundle_directory)
    expected = make_swap_mixer(engine="torch")(POINTS, LABELS, key=0)
    assert_same_bytes(mixer(POINTS, LABELS, key=0), expected)


def set_worker_mixer(mixer):
    global worker_mixer
    worker_mixer = mixer


def call_worker_mixer():
    return worker_mixer(POINTS, LABELS, key=0)


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_child_process_keeps_deleted_bundle(bundle_directory, start_method):
    mixer = make_swap_mixer(bundle=bundle_directory)
    shutil.rmtree(bundle_directory)
    context = multiprocessing.get_context(start_method)
    with ProcessPoolExecutor(1, context, set_worker_mixer, (mixer,)) as pool:
        actual = pool.submit(call_worker_mixer).result(TIMEOUT_SECONDS)
    assert_same_bytes(actual, make_swap_mixer()(POINTS, LABELS, key=0))


def test_unpickled_mixer_finds_relative_path_and_keeps_it(bundle_directory, monkeypatch):
    monkeypatch.chdir(bundle_directory.parent)
    serialized_mixer = pickle.dumps(make_swap_mixer(bundle="bundle"))
    monkeypatch.chdir(bundle_directory)
    mixer = pickle.loads(serialized_mixer)
    overwrite_files(bundle_directory)
    assert mixer(POINTS, LABELS).mixed.all()


def test_unpickled_mixer_rejects_changed_bundle_until_it_is_restored(bundle_directory):
    serialized_mixer = pickle.dumps(make_swap_mixer(bundle=bundle_directory))
    change_manifest(bundle_directory)
    original_digest, changed_digest = Bundle.open().digest, Bundle.open(bundle_directory).digest
    mixer = pickle.loads(serialized_mixer)
    with pytest.raises(BundleError, match=f"{original_digest}, but .* the bundle {changed_digest}"):
        mixer(POINTS, LABELS)
    shutil.rmtree(bundle_directory)
    with pytest.raises(BundleError, match=f"{original_digest}, but .* is not a bundle"):
        mixer.describe()
    shutil.copytree(STARTER_DIRECTORY, bundle_directory)
    assert mixer(POINTS, LABELS).mixed.all()
