"""`Mixer`, the entry point of the Python client."""

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from pointmix_proto.batch import Description, Layout, MixSettings
from pointmix_proto.recipe import Recipe, build_recipe
from pointmix_proto.steps import Step
from pointmix_proto.validation import validate_int

from .adapters.batch_mixer import BatchMixer
from .adapters.field_arguments import Fields
from .adapters.prefetch import PrefetchingIterable
from .arguments import create_backend, validate_bool
from .arrays import convert_like
from .backends.connection import Tls
from .call_inputs import CallInputs
from .containers import PointContainer
from .results import Analysis, Mixed
from .session import MixSession

if TYPE_CHECKING:
    from .adapters.collate import Collate


class Mixer:
    """Applies a recipe to batches of labeled point clouds, in process or on a server.

    A mixer is thread-safe, and can be pickled or forked. Each process opens its channels and
    engines on first use. As a context manager, a mixer calls `close` on exit.

    In shapes, B is the number of clouds, N the number of points in a cloud, D the number of
    channels and C the number of classes.

    Args:
        recipe: A step, a preset, or a list of steps and presets: at most 16 steps in total. At
            most one may be a mixing step or a `OneOf`. The steps run in the order listed.
        num_classes: The number of classes C, from 1 to 100,000. Classes are 0 to C − 1.
            Default: None, for batches without a class for each cloud.
        seed: From 0 to 2⁶⁴ − 1. The seed and the key of a call determine all its random draws.
            Default: 0.
        num_points: From 1 to 4,194,304. Every output cloud is a new random sample of this many
            points. It cannot be combined with `PatchMix(output="patches")`. Default: None, which
            keeps the size of each cloud, unless a method for scenes changes it.
        ignore_label: A label from −2³¹ to 2³¹ − 1, such as -1. Clouds with this label are neither
            mixed nor used as partners. As a point label it is never pasted by `PolarMix`, and as an
            instance id it is never shifted. Default: None.
        address: The servers to use: `"host:port"`, a comma-separated list of those, or
            `"dns:///name:port"`. Default: None, which mixes in this process.
        timeout: With `address`, the deadline of a call in seconds, retries included, from 0.001
            to 86,400. Default: 120.
        token: With `address`, the server's bearer token: 1 to 4,096 printable ASCII characters
            without spaces, or `""` to send none. Sending a token beyond loopback requires `tls`.
            Default: None, which reads the environment variable `POINTMIX_TOKEN`.
        tls: With `address`, the TLS configuration, such as `Tls(ca="ca.pem")`. Default: None,
            which connects without encryption.
        bundle: In process, the directory of the bundle that holds the teacher and the divider.
            Default: None, which uses the starter bundle.
        cache_mb: In process, the capacity of the analysis cache in MiB, from 0 (no caching) to
            2³⁰. Default: None, which is 512.
        engine: In process, the engine that runs the networks, such as `"onnxruntime"`,
            `"tensorrt"` or `"torch"`. Whether it works is checked when a network is first needed.
            Default: `"auto"`, the first engine that works on `device`.
        device: In process, the device that runs the networks: `"cpu"`, `"cuda"`, `"cuda:N"`, or a
            comma-separated list of those. Whether it works is checked when a network is first
            needed. Default: `"auto"`, a GPU if one works and otherwise the CPU. In a PyTorch
            DataLoader worker, `"auto"` means the CPU unless `engine` runs only on a GPU.
        threads: In process, the number of CPU cores that the analysis of uncached clouds uses,
            from 1 to 1,024. Default: None, which is all cores available to the process, or 1 in a
            PyTorch DataLoader worker.
        channels_first: Whether each input and output cloud is (D, N) instead of (N, D). Default:
            False.
        up: The vertical axis, `"x"`, `"y"` or `"z"`. `Rotate` rotates about it, and horizontal
            divisions are stacked along it. Default: `"z"`.
        normals: The indices of the three distinct channels that hold a normal, each from 3 to
            D − 1, such as `(3, 4, 5)`. Normals stay perpendicular to the surface and keep their
            length. `()` declares that no channel is a normal. Default: None, which copies all
            channels after x, y and z unchanged, but rejects a batch in which three look like
            normals if a step such as `Rotate` would leave those pointing in the wrong direction.

    Raises:
        InvalidInput: An argument has the wrong type or value, even one that applies only with
            `address`; or `address` is combined with `bundle`, `cache_mb`, `engine`, `device` or
            `threads`, which are settings of the server.
        BundleError: `bundle` has no valid manifest.
        MissingExtra: `address` is None, and `pointmix[cpu]` is not installed.

    Example:
        >>> points = np.random.default_rng(0).random((8, 1024, 3), np.float32)
        >>> mixer = Mixer([PatchMix(), Scale()], num_classes=40)
        >>> out = mixer(points, np.arange(8))
        >>> out.points.shape, out.labels.shape
        ((8, 1024, 3), (8, 40))
    """

    def __init__(
        self,
        recipe: Step | Sequence[Step | Recipe],
        *,
        num_classes: int | None = None,
        seed: int = 0,
        num_points: int | None = None,
        ignore_label: int | None = None,
        address: str | None = None,
        timeout: float = 120.0,
        token: str | None = None,
        tls: Tls | None = None,
        bundle: str | os.PathLike[str] | None = None,
        cache_mb: int | None = None,
        engine: str = "auto",
        device: str = "auto",
        threads: int | None = None,
        channels_first: bool = False,
        up: Literal["x", "y", "z"] = "z",
        normals: Sequence[int] | None = None,
    ) -> None:
        # Any other value is passed on unchanged, for `Layout` to validate.
        normal_channels: Any = tuple(normals) if isinstance(normals, range) else normals
        layout = Layout(up, normal_channels)
        settings = MixSettings(
            build_recipe(recipe), num_classes, seed, layout, num_points, ignore_label
        )
        channels_first = validate_bool("channels_first", channels_first)
        backend = create_backend(
            address=address,
            timeout=timeout,
            token=token,
            tls=tls,
            bundle=bundle,
            cache_mb=cache_mb,
            engine=engine,
            device=device,
            threads=threads,
        )
        self._session = MixSession(backend, settings, channels_first)

    def __call__(
        self,
        points: Any,
        labels: Any = None,
        *,
        point_labels: Any = None,
        instance_ids: Any = None,
        key: int | None = None,
        donors: tuple[Any, ...] | None = None,
        progress: float | None = None,
    ) -> Mixed:
        """Mix one batch. The inputs are not modified.

        Args:
            points: A (B, N, D) array or tensor, or a list of (N_i, D) ones, from NumPy, PyTorch,
                JAX or TensorFlow. The dtype is float16, bfloat16, float32 or float64. D is from 3
                to 256, with x, y and z first. Values must be finite and within ±1e20. `describe`
                reports the limits on size.
            labels: (B,) or (B, 1) integer classes, or (B, C) non-negative weights. A row of
                weights sums to 1, or to 0 to ignore its cloud. Default: None, which allows only
                transforms and the methods for scenes.
            point_labels: (B, N) integers, or a list of (N_i,) ones: the semantic or part label of
                each point. Any value, such as -1 or 255, follows its point. Default: None.
            instance_ids: Integers in the same form, up to 2⁵³: the instance of each point within
                its cloud, or a negative value for none. Default: None.
            key: From 0 to 2⁶⁴ − 1. The same seed, key and batch give the same result. Default:
                None, which derives a new key for each call from the rank, the DataLoader worker
                and a call counter.
            donors: Additional clouds, which are used as partners but are not returned: a tuple of
                their points and then those of `labels`, `point_labels` and `instance_ids` that the
                batch has, such as `(points, labels)` or `(points, point_labels)`. They have the
                same channels and the same form of labels as the batch. Default: None.
            progress: The completed fraction of training, from 0 to 1. It is required if a step
                sets `until`. Default: None.

        Returns:
            The mixed clouds with their labels and the source of each point, in the framework and
            on the device of `points`.

        Raises:
            InvalidInput: An argument is invalid, or the batch or its result exceeds a limit.
            BundleError: A file of the bundle is damaged, or a server's version or bundle differs
                from that of the first server that responded.
            EngineError: In process, `engine` cannot run on `device`.
            Unauthenticated: The server rejected the token.
            Unavailable: No server accepted the call within `timeout`, or within 3 s if none has
                ever responded.
            DeadlineExceeded: The server did not respond within `timeout`.

        Warns:
            MixWarning: Few clouds find a partner, or few hit the analysis cache.
        """
        session = self._session
        inputs = CallInputs.convert(session, points, labels, point_labels, instance_ids)
        row_count = len(inputs.clouds)
        if donors is not None:
            inputs = inputs.append_donors(session, donors)
        donor_count = len(inputs.clouds) - row_count
        response = session.mix(
            inputs.clouds, inputs.labels, key, donor_count, progress, **inputs.point_label_fields
        )
        return inputs.build_result(response, session.settings.ignore_label)

    def acall(
        self,
        points: Any,
        labels: Any = None,
        *,
        point_labels: Any = None,
        instance_ids: Any = None,
        key: int | None = None,
        donors: tuple[Any, ...] | None = None,
        progress: float | None = None,
    ) -> Coroutine[Any, Any, Mixed]:
        """Mix one batch on the default executor of the running asyncio event loop.

        The ranges and errors are those of `__call__`.

        Args:
            points: A (B, N, D) array or tensor, or a list of (N_i, D) ones.
            labels: (B,) or (B, 1) integer classes, or (B, C) weights. Default: None.
            point_labels: The integer label of each point. Default: None.
            instance_ids: The integer instance of each point. Default: None.
            key: The key of the call. Default: None, which derives one when `acall` is called, not
                when it is awaited, so that concurrent calls give the same results in a rerun.
            donors: The points and labels of additional partner clouds. Default: None.
            progress: The completed fraction of training, from 0 to 1. Default: None.

        Returns:
            A coroutine whose result is a `Mixed`.

        Example:
            >>> async def mix_batch():
            ...     return await mixer.acall(points, labels)
        """
        import asyncio

        key = self._session.resolve_key(key)
        return asyncio.to_thread(
            self,
            points,
            labels,
            point_labels=point_labels,
            instance_ids=instance_ids,
            key=key,
            donors=donors,
            progress=progress,
        )

    def analyze(self, points: Any) -> Analysis:
        """Run the teacher and the divider on a batch, and store their results in the cache.

        Call it on a dataset before DataLoader workers start, so that they inherit a warm cache.
        The errors are those of `__call__`.

        Args:
            points: A (B, N, D) array or tensor, or a list of (N_i, D) ones, as for `__call__`.

        Returns:
            The patches, patch scores and divisions, in the framework and on the device of
            `points`.
        """
        container = PointContainer("points", points, self._session.channels_first)
        clouds = container.to_clouds()
        response = self._session.backend.analyze(clouds)
        return Analysis(
            convert_like(container.template, response.centers),
            convert_like(container.template, response.patches),
            convert_like(container.template, response.scores),
            container.restore(response.divisions, clouds.sizes, same_dtype=False),
        )

    def describe(self) -> Description:
        """Describe the server, or the in-process pipeline, that executes this mixer's calls.

        In process, it opens the teacher's engine. It raises the bundle, engine and connection
        errors of `__call__`.

        Returns:
            The version, bundle, engine, network sizes, supported steps and limits.
        """
        return self._session.backend.describe()

    def on(self, **fields: Unpack[Fields]) -> BatchMixer:
        """Create a callable that mixes a batch given as a tuple, a mapping or a PyG `Batch`.

        Args:
            **fields: The names of the batch's fields and the form of the label; see `Fields`.

        Returns:
            A picklable, thread-safe callable from a batch to a mixed batch of the same type.

        Raises:
            InvalidInput: A keyword is unknown, or has an invalid value.

        Example:
            >>> mix_batch = mixer.on(points="xyz", label="y")
            >>> mix_batch({"xyz": points, "y": labels})["y"].shape
            (8, 40)
        """
        return BatchMixer(self._session, fields)

    def wrap(
        self, batches: Iterable[Any], *, prefetch: int = 4, **fields: Unpack[Fields]
    ) -> PrefetchingIterable:
        """Wrap an iterable of batches, and mix its next batches on background threads.

        Args:
            batches: Any iterable of tuples, mappings or PyG batches, such as a DataLoader. It is
                read ahead, and may reuse its buffers.
            prefetch: The number of batches to mix ahead of the consumer, from 1 to 256.
                Default: 4.
            **fields: The names of a batch's fields and the form of the label; see `Fields`.

        Returns:
            An iterable of the mixed batches, in the order of `batches`. It has the public
            attributes of `batches`, such as `sampler` and `dataset`.

        Raises:
            InvalidInput: `batches` is not iterable, `prefetch` is out of range, or a keyword is
                unknown or has an invalid value.

        Example:
            >>> for mixed_points, soft_labels in mixer.wrap([(points, labels)]):
            ...     print(soft_labels.shape)
            (8, 40)
        """
        return PrefetchingIterable(
            batches, self.on(**fields), validate_int("prefetch", prefetch, 1, 256)
        )

    def collate(
        self, collate_fn: Callable[[Any], Any] | None = None, **fields: Unpack[Fields]
    ) -> "Collate":
        """Create a `collate_fn` for a PyTorch DataLoader. It requires PyTorch.

        Args:
            collate_fn: A function from a list of samples to a batch, which is then mixed as by
                `on`. With `WithDonors`, it is called a second time, for the donors. `offset` and
                PyG samples require it. Default: None, which collates like `default_collate`.
            **fields: The names of the fields and the form of the label; see `Fields`. They refer
                to the batch of `collate_fn` if there is one, and otherwise to a sample.

        Returns:
            A picklable callable from a list of samples to a mixed batch.

        Raises:
            InvalidInput: `collate_fn` is not callable, or a keyword is unknown or has an invalid
                value.

        Example:
            >>> loader = DataLoader(dataset, batch_size=32, collate_fn=mixer.collate())
        """
        from .adapters.collate import Collate

        return Collate(self.on(**fields), collate_fn)

    def tf(self, **fields: Unpack[Fields]) -> Callable[[Any], Any]:
        """Create a transformation for `tf.data.Dataset.apply`. It requires TensorFlow.

        Args:
            **fields: The names of a batch's fields and the form of the label; see `Fields`.

        Returns:
            A function from a dataset of batches to a dataset of mixed batches. It keeps their
            order and their static shapes. Per-point fields are `tf.RaggedTensor` if `num_points`
            is None, and either they were ragged or the recipe has a method for scenes.

        Raises:
            InvalidInput: A keyword is unknown, or has an invalid value.

        Example:
            >>> mixed_dataset = dataset.batch(32).apply(mixer.tf())
        """
        batch_mixer = self.on(**fields)
        from .adapters.tf_data import mix_dataset

        return partial(mix_dataset, batch_mixer)

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the sequence of default keys, for a checkpoint.

        It counts the batches that `wrap` has yielded, not those that it has read ahead. It also
        covers `collate` in persistent DataLoader workers, when it is called between epochs.

        Returns:
            A new dictionary of integers, lists and None. It can be stored as JSON, or loaded by
            `torch.load(weights_only=True)`.

        Example:
            >>> resumed_mixer = Mixer([PatchMix(), Scale()], num_classes=40)
            >>> resumed_mixer.load_state_dict(mixer.state_dict())
        """
        return self._session.keys.export_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue the sequence of default keys from a checkpoint, in the mixer and its adapters.

        Call it before iterating over a loader. With torch, also restore torch's random state, or
        seed it as the original run did.

        Args:
            state: A result of `state_dict`, from a mixer with the same recipe and seed.

        Raises:
            InvalidInput: `state` is not a result of `state_dict`.
        """
        self._session.keys.restore_state(state)

    def close(self) -> None:
        """Release this process's channels, engines and threads.

        The mixer keeps its cache and stays usable: a later call opens them again.
        """
        self._session.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
