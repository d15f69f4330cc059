"""Converting published checkpoints: their keys are renamed, and their shapes give the sizes."""

import re
from collections.abc import Mapping

from torch import nn

from pointmix_proto.errors import BundleError

from ..networks.base import Network
from ..networks.divider import Divider, DividerSizes
from ..networks.teacher import Teacher, TeacherSizes
from .files import StateDict

# A key pattern that identifies an unsupported model family, and the reason to report.
_UNSUPPORTED_FAMILIES = {
    r"img_token|attn_contrast": "a ReCon checkpoint. Its class token reads the patches through a "
    "separate cross-attention, so the scores of Eq. 6 are not defined for it",
    r"blocks\.sos|^GPT_Transformer\.": "a PointGPT checkpoint. Its causal mask hides every patch "
    "from the class token, so all scores would be 0/0",
    r"^MAE_encoder\.": "a Point-MAE pre-training checkpoint, which has no trained class token; "
    "use a fine-tuned classifier",
    r"^(ACT_encoder|transformer_q)\.": "an ACT or Point-BERT pre-training checkpoint, whose class "
    "token was never trained to classify; use a fine-tuned classifier",
}

# Each table maps the pattern of a published key's prefix to the layer's name in pointmix.
_TEACHER_KEY_MAP = {
    r"encoder\.first_conv\.0": "encoder.lift.linear",
    r"encoder\.first_conv\.1": "encoder.lift.norm",
    r"encoder\.first_conv\.3": "encoder.local",
    r"encoder\.second_conv\.0": "encoder.joint.linear",
    r"encoder\.second_conv\.1": "encoder.joint.norm",
    r"encoder\.second_conv\.3": "encoder.token",
    r"reduce_dim": "encoder.widen",
    r"pos_embed": "position",
    r"blocks\.blocks\.(\d+)(?:\.attn|\.mlp)?": r"blocks.\1",
}
_BATCH_NORM_HEAD_KEY_MAP = {
    r"cls_head_finetune\.0": "head.0.linear",
    r"cls_head_finetune\.1": "head.0.norm",
    r"cls_head_finetune\.4": "head.3.linear",
    r"cls_head_finetune\.5": "head.3.norm",
    r"cls_head_finetune\.8": "head.6",
}
_PLAIN_HEAD_KEY_MAP = {"cls_head_finetune": "head"}
_DIVIDER_KEY_MAP = {
    "cls_token": "queries",
    # The backbone's batch norms are saved twice, under two names. The misspelling is the authors'.
    **{rf"feature_extrator\.conv{i + 1}\.0": f"backbone.edges.{i}.edge.linear" for i in range(4)},
    **{
        rf"feature_extrator\.(conv{i + 1}\.1|bn{i + 1})": f"backbone.edges.{i}.edge.norm"
        for i in range(4)
    },
    r"feature_extrator\.conv5\.0": "backbone.fuse.linear",
    r"feature_extrator\.(conv5\.1|bn5)": "backbone.fuse.norm",
    "attn1": "divide",
    "attn2": "spread",
    "linear1": "head.0.linear",
    "bn6": "head.0.norm",
    "linear2": "head.3.linear",
    "bn7": "head.3.norm",
    "linear3": "head.6",
}


def convert_published_state(state: StateDict) -> tuple[Network, str]:
    """Return the network with the weights `state`, in evaluation mode, and its family's name.

    Raises:
        BundleError: The family is unsupported, or a key is unknown, missing or of a wrong shape.
    """
    for pattern, reason in _UNSUPPORTED_FAMILIES.items():
        if any(re.search(pattern, key) for key in state):
            raise BundleError(f"it is {reason}")
    try:
        if any(key.startswith("feature_extrator.") for key in state):
            return _build_divider(state), "Point MixSwap"
        if not any(key.startswith("blocks.blocks.") for key in state):
            raise BundleError(
                "it is not a Point-MAE, ACT, Point-BERT or Point MixSwap checkpoint: "
                f"its first key is {next(iter(state))!r}"
            )
        if "cls_token" not in state:
            raise BundleError("it has no trained class token; use a fine-tuned classifier")
        family = "Point-BERT" if "reduce_dim.weight" in state else "Point-MAE or ACT"
        return _build_teacher(state), family
    except KeyError as error:
        raise BundleError(f"it lacks the key {error}") from error


def _get_output_widths(state: StateDict, *layer_names: str) -> tuple[int, ...]:
    return tuple(len(state[f"{name}.weight"]) for name in layer_names)


def _count_keys(state: StateDict, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, key)) for key in state)


def _build_teacher(state: StateDict) -> Teacher:
    convolutions = (f"encoder.{stage}_conv.{i}" for stage in ("first", "second") for i in (0, 3))
    lift_width, local_width, joint_width, token_width = _get_output_widths(state, *convolutions)
    head_has_norm = "cls_head_finetune.1.running_mean" in state
    if head_has_norm:
        head_layer_indices = [0, 4, 8]
    elif "cls_head_finetune.3.weight" in state:
        head_layer_indices = [0, 3]
    else:
        head_layer_indices = [0]
    head_layers = (f"cls_head_finetune.{index}" for index in head_layer_indices)
    *hidden_widths, class_count = _get_output_widths(state, *head_layers)
    sizes = TeacherSizes(
        class_count,
        encoder=(lift_width, local_width, joint_width, token_width),
        width=state["cls_token"].shape[-1],
        depth=_count_keys(state, r"blocks\.blocks\.\d+\.attn\.qkv\.weight"),
        mlp=_get_output_widths(state, "blocks.blocks.0.mlp.fc1")[0],
        head=tuple(hidden_widths),
        head_norm=head_has_norm,
    )
    network = Teacher(sizes)
    head_key_map = _BATCH_NORM_HEAD_KEY_MAP if head_has_norm else _PLAIN_HEAD_KEY_MAP
    _load_renamed_state(network, state, _TEACHER_KEY_MAP | head_key_map)
    return network.eval()


def _build_divider(state: StateDict) -> Divider:
    class_count, encoder_width, decoder_width = _get_output_widths(
        state, "linear3", "encoder.0.fc_o", "attn1.fc_o"
    )
    sizes = DividerSizes(
        class_count,
        divisions=state["cls_token"].numel() // decoder_width,
        widths=_get_output_widths(state, *(f"feature_extrator.conv{i}.0" for i in range(1, 6))),
        encoder=encoder_width,
        encoder_depth=_count_keys(state, r"encoder\.\d+\.fc_o\.weight"),
        decoder=decoder_width,
        head=_get_output_widths(state, "linear1", "linear2"),
    )
    network = Divider(sizes)
    _load_renamed_state(network, state, _DIVIDER_KEY_MAP)
    return network.eval()


def _load_renamed_state(network: nn.Module, state: StateDict, key_map: Mapping[str, str]) -> None:
    """Load `state` into `network`, with the prefix of each key renamed by `key_map`."""
    initial_state = network.state_dict()
    renamed_state = {}
    for key, tensor in state.items():
        name = key
        for pattern, replacement in key_map.items():
            name = re.sub(rf"^{pattern}(?=\.|$)", replacement, name)
        if name not in initial_state:
            raise BundleError(
                f"its key {key!r} is not recognized, and ignoring it could change the results"
            )
        expected_shape = tuple(initial_state[name].shape)
        if tensor.squeeze().shape != initial_state[name].squeeze().shape:
            raise BundleError(
                f"its key {key!r} has shape {tuple(tensor.shape)}, expected {expected_shape}"
            )
        renamed_state[name] = tensor.reshape(expected_shape)
    for name in initial_state:
        if name not in renamed_state and "num_batches" not in name:
            raise BundleError(f"it lacks the weights of {name}")
    network.load_state_dict(initial_state | renamed_state)
