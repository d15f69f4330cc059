"""Training both networks on labeled clouds, and writing their bundle."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from pointmix_proto import __version__
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import validate_choice, validate_int
from pointmix_runtime.bundle import Bundle
from pointmix_runtime.network_spec import ROLES, DividerInputConfig, Role, TeacherInputConfig
from pointmix_runtime.system.atomic_write import remove_abandoned_directories

from ..bundle_writer import check_destination, write_bundle
from ..joint import DEFAULT_WARM_UP_EPOCHS
from ..networks.divider import Divider
from ..networks.teacher import Teacher
from ..trained_network import TrainedNetwork
from .collapse import check_divisions
from .data import LabeledClouds, prepare_splits
from .loop import check_device, compute_accuracy, train_network
from .objectives import DividerObjective, TeacherObjective, move_to_network_device
from .presets import PRESETS
from .schedule import DEFAULT_BATCH_SIZE, Schedule


@dataclass(frozen=True)
class FitSettings:
    """The options of `pointmix fit`.

    Attributes:
        preset: The key in `PRESETS` of the network sizes and training lengths.
        epochs: The number of epochs. By default it follows from the preset and the cloud count.
        groups: G, the number of the teacher's patches.
        group_size: K, the number of points in a patch.
        divisions: R, the number of the divider's divisions.
        joint: Whether to swap the divider's features between same-class clouds, after a warm-up.
        warm_up: With `joint`, the number of epochs before swapping. By default it is a fifth of
            the epochs, and at most the paper's 20.
        seed: The seed of the validation split, the initial weights and the batches.
        device: The torch device to train on.
        origin: The origin that the manifest records.
    """

    preset: str = "compact"
    epochs: int | None = None
    groups: int = 64
    group_size: int = 32
    divisions: int = 3
    joint: bool = False
    warm_up: int | None = None
    seed: int = 0
    device: str = "cpu"
    origin: str = "pointmix fit"


def fit_bundle(
    training: LabeledClouds,
    bundle_directory: Path,
    settings: FitSettings,
    validation: LabeledClouds | None = None,
    *,
    overwrite: bool = False,
    report: Callable[[str], None] = print,
) -> Bundle:
    """Train both networks, and write their bundle to `bundle_directory`.

    Without `validation`, a tenth of `training` is held out. The training state is saved in
    `<bundle_directory>.partial` until the bundle is written, and an identical call resumes from it.
    """
    validate_choice("preset", settings.preset, PRESETS)
    check_device(settings.device)
    check_destination(bundle_directory, overwrite)
    preset = PRESETS[settings.preset]
    point_count = training.points.shape[1]
    teacher_config = TeacherInputConfig.from_settings(
        points=point_count, groups=settings.groups, group_size=settings.group_size
    )
    divider_config = DividerInputConfig.from_settings(
        points=point_count, divisions=settings.divisions
    )
    training, validation, class_count = prepare_splits(training, validation, settings.seed)
    epoch_count = settings.epochs or preset.get_epoch_count(len(training), DEFAULT_BATCH_SIZE)
    schedule = Schedule(epoch_count, preset.learning_rate, settings.seed)
    first_swap_epoch = _get_first_swap_epoch(settings, epoch_count)
    report(
        f"training on {len(training):,} clouds of {class_count} classes; "
        f"validating on {len(validation):,}"
    )
    absolute_directory = bundle_directory.absolute()
    state_directory = absolute_directory.with_name(f"{absolute_directory.name}.partial")

    def train_and_validate(
        role: Role, objective: DividerObjective | TeacherObjective, *network_settings: object
    ) -> float:
        filename = _get_state_filename(role, training, settings.preset, schedule, network_settings)
        objective.network.to(settings.device)
        train_network(role, objective, training, schedule, state_directory / filename)
        accuracy = compute_accuracy(objective.compute_logits, validation)
        report(f"{role}: validation accuracy {accuracy:.1%}")
        return accuracy

    # The divider trains first, so that a collapse is detected before the teacher's training.
    torch.manual_seed(settings.seed)
    divider = Divider(preset.divider(class_count, divisions=settings.divisions))
    divider_objective = DividerObjective(divider, preset.divider_point_count, first_swap_epoch)
    divider_accuracy = train_and_validate(
        "divider", divider_objective, divider_config, first_swap_epoch
    )
    cloud_fraction = check_divisions(_compute_divisions(divider, validation), settings.divisions)
    report(f"divider: {cloud_fraction:.1%} of validation clouds fill every division")

    torch.manual_seed(settings.seed)
    teacher = Teacher(preset.teacher(class_count))
    teacher_objective = TeacherObjective(
        teacher, settings.groups, settings.group_size, preset.patch_fraction
    )
    teacher_accuracy = train_and_validate("teacher", teacher_objective, teacher_config)

    networks = (
        TrainedNetwork(teacher.cpu(), teacher_config, settings.origin, teacher_accuracy),
        TrainedNetwork(divider.cpu(), divider_config, settings.origin, divider_accuracy),
    )
    bundle = write_bundle(bundle_directory, networks, overwrite=overwrite, report=report)
    _remove_training_state(state_directory)
    return bundle


def _get_first_swap_epoch(settings: FitSettings, epoch_count: int) -> int | None:
    """Return the index of the first epoch that swaps features, or None without `joint`."""
    if not settings.joint:
        if settings.warm_up is not None:
            raise InvalidInput(
                "warm_up applies only to joint training; pass --joint, or omit --warm-up"
            )
        return None
    if settings.warm_up is None:
        return min(epoch_count // 5, DEFAULT_WARM_UP_EPOCHS)
    return validate_int(f"warm_up, of {epoch_count} epochs,", settings.warm_up, 0, epoch_count - 1)


def _get_state_filename(
    role: Role,
    training: LabeledClouds,
    preset_name: str,
    schedule: Schedule,
    network_settings: tuple[object, ...],
) -> str:
    """Return a filename that hashes all that determines the weights, so no other run resumes it."""
    key = repr((__version__, training.compute_digest(), preset_name, schedule, network_settings))
    return f"{role}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.safetensors"


@torch.no_grad()
def _compute_divisions(divider: Divider, dataset: LabeledClouds) -> Array:
    """Return the (S, N) divisions of fewer than 1,000 evenly spaced clouds of `dataset`."""
    clouds = dataset.points[:: max(len(dataset) // 500, 1)]
    log_maps = [
        divider.compute_outputs(move_to_network_device(divider, cloud[None]))["log_map"]
        for cloud in clouds
    ]
    return torch.cat(log_maps).argmax(1).cpu().numpy()


def _remove_training_state(state_directory: Path) -> None:
    """Delete the state files, and `state_directory` unless it contains other files."""
    for role in ROLES:
        for state_path in state_directory.glob(f"{role}-*"):
            state_path.unlink()
    remove_abandoned_directories(state_directory)
    if not any(state_directory.iterdir()):
        state_directory.rmdir()
