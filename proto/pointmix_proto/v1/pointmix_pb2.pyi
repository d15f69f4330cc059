from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FRAME_UNSPECIFIED: _ClassVar[Frame]
    FRAME_MATCH: _ClassVar[Frame]
    FRAME_KEEP: _ClassVar[Frame]
    FRAME_CENTER: _ClassVar[Frame]
FRAME_UNSPECIFIED: Frame
FRAME_MATCH: Frame
FRAME_KEEP: Frame
FRAME_CENTER: Frame

class Tensor(_message.Message):
    __slots__ = ("type", "shape", "data")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TYPE_UNSPECIFIED: _ClassVar[Tensor.Type]
        TYPE_FLOAT32: _ClassVar[Tensor.Type]
        TYPE_FLOAT64: _ClassVar[Tensor.Type]
        TYPE_INT32: _ClassVar[Tensor.Type]
        TYPE_INT64: _ClassVar[Tensor.Type]
        TYPE_BOOL: _ClassVar[Tensor.Type]
    TYPE_UNSPECIFIED: Tensor.Type
    TYPE_FLOAT32: Tensor.Type
    TYPE_FLOAT64: Tensor.Type
    TYPE_INT32: Tensor.Type
    TYPE_INT64: Tensor.Type
    TYPE_BOOL: Tensor.Type
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    type: Tensor.Type
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, type: _Optional[_Union[Tensor.Type, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Clouds(_message.Message):
    __slots__ = ("points", "sizes")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    points: Tensor
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, points: _Optional[_Union[Tensor, _Mapping]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ("up", "normals", "no_normals")
    class Up(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UP_UNSPECIFIED: _ClassVar[Layout.Up]
        UP_X: _ClassVar[Layout.Up]
        UP_Y: _ClassVar[Layout.Up]
        UP_Z: _ClassVar[Layout.Up]
    UP_UNSPECIFIED: Layout.Up
    UP_X: Layout.Up
    UP_Y: Layout.Up
    UP_Z: Layout.Up
    UP_FIELD_NUMBER: _ClassVar[int]
    NORMALS_FIELD_NUMBER: _ClassVar[int]
    NO_NORMALS_FIELD_NUMBER: _ClassVar[int]
    up: Layout.Up
    normals: _containers.RepeatedScalarFieldContainer[int]
    no_normals: bool
    def __init__(self, up: _Optional[_Union[Layout.Up, str]] = ..., normals: _Optional[_Iterable[int]] = ..., no_normals: _Optional[bool] = ...) -> None: ...

class MixRequest(_message.Message):
    __slots__ = ("clouds", "labels", "num_classes", "recipe", "seed", "key", "layout", "donors", "num_points", "ignore_label", "progress", "point_labels", "instance_ids")
    CLOUDS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NUM_CLASSES_FIELD_NUMBER: _ClassVar[int]
    RECIPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DONORS_FIELD_NUMBER: _ClassVar[int]
    NUM_POINTS_FIELD_NUMBER: _ClassVar[int]
    IGNORE_LABEL_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    POINT_LABELS_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_IDS_FIELD_NUMBER: _ClassVar[int]
    clouds: Clouds
    labels: Tensor
    num_classes: int
    recipe: _containers.RepeatedCompositeFieldContainer[Step]
    seed: int
    key: int
    layout: Layout
    donors: int
    num_points: int
    ignore_label: int
    progress: float
    point_labels: Tensor
    instance_ids: Tensor
    def __init__(self, clouds: _Optional[_Union[Clouds, _Mapping]] = ..., labels: _Optional[_Union[Tensor, _Mapping]] = ..., num_classes: _Optional[int] = ..., recipe: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., seed: _Optional[int] = ..., key: _Optional[int] = ..., layout: _Optional[_Union[Layout, _Mapping]] = ..., donors: _Optional[int] = ..., num_points: _Optional[int] = ..., ignore_label: _Optional[int] = ..., progress: _Optional[float] = ..., point_labels: _Optional[_Union[Tensor, _Mapping]] = ..., instance_ids: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class MixResponse(_message.Message):
    __slots__ = ("clouds", "labels", "source_cloud", "source_point", "mixed", "usage", "blend_cloud", "blend_point", "blend", "point_labels", "instance_ids")
    CLOUDS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_CLOUD_FIELD_NUMBER: _ClassVar[int]
    SOURCE_POINT_FIELD_NUMBER: _ClassVar[int]
    MIXED_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    BLEND_CLOUD_FIELD_NUMBER: _ClassVar[int]
    BLEND_POINT_FIELD_NUMBER: _ClassVar[int]
    BLEND_FIELD_NUMBER: _ClassVar[int]
    POINT_LABELS_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_IDS_FIELD_NUMBER: _ClassVar[int]
    clouds: Clouds
    labels: Tensor
    source_cloud: Tensor
    source_point: Tensor
    mixed: Tensor
    usage: Usage
    blend_cloud: Tensor
    blend_point: Tensor
    blend: Tensor
    point_labels: Tensor
    instance_ids: Tensor
    def __init__(self, clouds: _Optional[_Union[Clouds, _Mapping]] = ..., labels: _Optional[_Union[Tensor, _Mapping]] = ..., source_cloud: _Optional[_Union[Tensor, _Mapping]] = ..., source_point: _Optional[_Union[Tensor, _Mapping]] = ..., mixed: _Optional[_Union[Tensor, _Mapping]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., blend_cloud: _Optional[_Union[Tensor, _Mapping]] = ..., blend_point: _Optional[_Union[Tensor, _Mapping]] = ..., blend: _Optional[_Union[Tensor, _Mapping]] = ..., point_labels: _Optional[_Union[Tensor, _Mapping]] = ..., instance_ids: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("drawn", "cache_hits", "cache_misses", "queue_seconds", "network_seconds", "mix_seconds")
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
    CACHE_MISSES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MIX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    drawn: int
    cache_hits: int
    cache_misses: int
    queue_seconds: float
    network_seconds: float
    mix_seconds: float
    def __init__(self, drawn: _Optional[int] = ..., cache_hits: _Optional[int] = ..., cache_misses: _Optional[int] = ..., queue_seconds: _Optional[float] = ..., network_seconds: _Optional[float] = ..., mix_seconds: _Optional[float] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("one_of", "patch_mix", "mix_swap", "point_cut_mix", "point_mixup", "rs_mix", "inset_mix", "mix_3d", "polar_mix", "laser_mix", "scale", "translate", "rotate", "jitter", "dropout", "point_wolf", "normalize", "flip")
    ONE_OF_FIELD_NUMBER: _ClassVar[int]
    PATCH_MIX_FIELD_NUMBER: _ClassVar[int]
    MIX_SWAP_FIELD_NUMBER: _ClassVar[int]
    POINT_CUT_MIX_FIELD_NUMBER: _ClassVar[int]
    POINT_MIXUP_FIELD_NUMBER: _ClassVar[int]
    RS_MIX_FIELD_NUMBER: _ClassVar[int]
    INSET_MIX_FIELD_NUMBER: _ClassVar[int]
    MIX_3D_FIELD_NUMBER: _ClassVar[int]
    POLAR_MIX_FIELD_NUMBER: _ClassVar[int]
    LASER_MIX_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    TRANSLATE_FIELD_NUMBER: _ClassVar[int]
    ROTATE_FIELD_NUMBER: _ClassVar[int]
    JITTER_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    POINT_WOLF_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    one_of: OneOf
    patch_mix: PatchMix
    mix_swap: MixSwap
    point_cut_mix: PointCutMix
    point_mixup: PointMixup
    rs_mix: RSMix
    inset_mix: InsetMix
    mix_3d: Mix3D
    polar_mix: PolarMix
    laser_mix: LaserMix
    scale: Scale
    translate: Translate
    rotate: Rotate
    jitter: Jitter
    dropout: Dropout
    point_wolf: PointWOLF
    normalize: Normalize
    flip: Flip
    def __init__(self, one_of: _Optional[_Union[OneOf, _Mapping]] = ..., patch_mix: _Optional[_Union[PatchMix, _Mapping]] = ..., mix_swap: _Optional[_Union[MixSwap, _Mapping]] = ..., point_cut_mix: _Optional[_Union[PointCutMix, _Mapping]] = ..., point_mixup: _Optional[_Union[PointMixup, _Mapping]] = ..., rs_mix: _Optional[_Union[RSMix, _Mapping]] = ..., inset_mix: _Optional[_Union[InsetMix, _Mapping]] = ..., mix_3d: _Optional[_Union[Mix3D, _Mapping]] = ..., polar_mix: _Optional[_Union[PolarMix, _Mapping]] = ..., laser_mix: _Optional[_Union[LaserMix, _Mapping]] = ..., scale: _Optional[_Union[Scale, _Mapping]] = ..., translate: _Optional[_Union[Translate, _Mapping]] = ..., rotate: _Optional[_Union[Rotate, _Mapping]] = ..., jitter: _Optional[_Union[Jitter, _Mapping]] = ..., dropout: _Optional[_Union[Dropout, _Mapping]] = ..., point_wolf: _Optional[_Union[PointWOLF, _Mapping]] = ..., normalize: _Optional[_Union[Normalize, _Mapping]] = ..., flip: _Optional[_Union[Flip, _Mapping]] = ...) -> None: ...

class PatchMix(_message.Message):
    __slots__ = ("prob", "frame", "beta", "level", "labels", "matching", "output", "overlap", "temperature", "until")
    class Level(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LEVEL_UNSPECIFIED: _ClassVar[PatchMix.Level]
        LEVEL_PATCH: _ClassVar[PatchMix.Level]
        LEVEL_BLOCK: _ClassVar[PatchMix.Level]
        LEVEL_TOP: _ClassVar[PatchMix.Level]
    LEVEL_UNSPECIFIED: PatchMix.Level
    LEVEL_PATCH: PatchMix.Level
    LEVEL_BLOCK: PatchMix.Level
    LEVEL_TOP: PatchMix.Level
    class Labels(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        LABELS_UNSPECIFIED: _ClassVar[PatchMix.Labels]
        LABELS_SCORE: _ClassVar[PatchMix.Labels]
        LABELS_LINEAR: _ClassVar[PatchMix.Labels]
    LABELS_UNSPECIFIED: PatchMix.Labels
    LABELS_SCORE: PatchMix.Labels
    LABELS_LINEAR: PatchMix.Labels
    class Matching(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MATCHING_UNSPECIFIED: _ClassVar[PatchMix.Matching]
        MATCHING_CENTERS: _ClassVar[PatchMix.Matching]
        MATCHING_POINTS: _ClassVar[PatchMix.Matching]
    MATCHING_UNSPECIFIED: PatchMix.Matching
    MATCHING_CENTERS: PatchMix.Matching
    MATCHING_POINTS: PatchMix.Matching
    class Overlap(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OVERLAP_UNSPECIFIED: _ClassVar[PatchMix.Overlap]
        OVERLAP_SPLIT: _ClassVar[PatchMix.Overlap]
        OVERLAP_UNION: _ClassVar[PatchMix.Overlap]
    OVERLAP_UNSPECIFIED: PatchMix.Overlap
    OVERLAP_SPLIT: PatchMix.Overlap
    OVERLAP_UNION: PatchMix.Overlap
    class Output(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OUTPUT_UNSPECIFIED: _ClassVar[PatchMix.Output]
        OUTPUT_POINTS: _ClassVar[PatchMix.Output]
        OUTPUT_PATCHES: _ClassVar[PatchMix.Output]
    OUTPUT_UNSPECIFIED: PatchMix.Output
    OUTPUT_POINTS: PatchMix.Output
    OUTPUT_PATCHES: PatchMix.Output
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MATCHING_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    beta: float
    level: PatchMix.Level
    labels: PatchMix.Labels
    matching: PatchMix.Matching
    output: PatchMix.Output
    overlap: PatchMix.Overlap
    temperature: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., beta: _Optional[float] = ..., level: _Optional[_Union[PatchMix.Level, str]] = ..., labels: _Optional[_Union[PatchMix.Labels, str]] = ..., matching: _Optional[_Union[PatchMix.Matching, str]] = ..., output: _Optional[_Union[PatchMix.Output, str]] = ..., overlap: _Optional[_Union[PatchMix.Overlap, str]] = ..., temperature: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class MixSwap(_message.Message):
    __slots__ = ("prob", "frame", "divisions", "align", "until")
    class Divisions(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DIVISIONS_UNSPECIFIED: _ClassVar[MixSwap.Divisions]
        DIVISIONS_LEARNED: _ClassVar[MixSwap.Divisions]
        DIVISIONS_HORIZONTAL: _ClassVar[MixSwap.Divisions]
        DIVISIONS_VERTICAL: _ClassVar[MixSwap.Divisions]
        DIVISIONS_RANDOM: _ClassVar[MixSwap.Divisions]
    DIVISIONS_UNSPECIFIED: MixSwap.Divisions
    DIVISIONS_LEARNED: MixSwap.Divisions
    DIVISIONS_HORIZONTAL: MixSwap.Divisions
    DIVISIONS_VERTICAL: MixSwap.Divisions
    DIVISIONS_RANDOM: MixSwap.Divisions
    class Align(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ALIGN_UNSPECIFIED: _ClassVar[MixSwap.Align]
        ALIGN_NONE: _ClassVar[MixSwap.Align]
        ALIGN_AXES: _ClassVar[MixSwap.Align]
        ALIGN_UP: _ClassVar[MixSwap.Align]
    ALIGN_UNSPECIFIED: MixSwap.Align
    ALIGN_NONE: MixSwap.Align
    ALIGN_AXES: MixSwap.Align
    ALIGN_UP: MixSwap.Align
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    DIVISIONS_FIELD_NUMBER: _ClassVar[int]
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    divisions: MixSwap.Divisions
    align: MixSwap.Align
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., divisions: _Optional[_Union[MixSwap.Divisions, str]] = ..., align: _Optional[_Union[MixSwap.Align, str]] = ..., until: _Optional[float] = ...) -> None: ...

class PointCutMix(_message.Message):
    __slots__ = ("prob", "frame", "beta", "mode", "until")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODE_UNSPECIFIED: _ClassVar[PointCutMix.Mode]
        MODE_K: _ClassVar[PointCutMix.Mode]
        MODE_R: _ClassVar[PointCutMix.Mode]
    MODE_UNSPECIFIED: PointCutMix.Mode
    MODE_K: PointCutMix.Mode
    MODE_R: PointCutMix.Mode
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    beta: float
    mode: PointCutMix.Mode
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., beta: _Optional[float] = ..., mode: _Optional[_Union[PointCutMix.Mode, str]] = ..., until: _Optional[float] = ...) -> None: ...

class PointMixup(_message.Message):
    __slots__ = ("prob", "frame", "beta", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    beta: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., beta: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class RSMix(_message.Message):
    __slots__ = ("prob", "frame", "beta", "region", "until")
    class Region(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REGION_UNSPECIFIED: _ClassVar[RSMix.Region]
        REGION_BALL: _ClassVar[RSMix.Region]
        REGION_NEAREST: _ClassVar[RSMix.Region]
    REGION_UNSPECIFIED: RSMix.Region
    REGION_BALL: RSMix.Region
    REGION_NEAREST: RSMix.Region
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    beta: float
    region: RSMix.Region
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., beta: _Optional[float] = ..., region: _Optional[_Union[RSMix.Region, str]] = ..., until: _Optional[float] = ...) -> None: ...

class InsetMix(_message.Message):
    __slots__ = ("prob", "frame", "partners", "limit", "low", "high", "region", "until")
    class Region(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REGION_UNSPECIFIED: _ClassVar[InsetMix.Region]
        REGION_NEAREST: _ClassVar[InsetMix.Region]
        REGION_RANDOM: _ClassVar[InsetMix.Region]
    REGION_UNSPECIFIED: InsetMix.Region
    REGION_NEAREST: InsetMix.Region
    REGION_RANDOM: InsetMix.Region
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    PARTNERS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    partners: int
    limit: float
    low: float
    high: float
    region: InsetMix.Region
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., partners: _Optional[int] = ..., limit: _Optional[float] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., region: _Optional[_Union[InsetMix.Region, str]] = ..., until: _Optional[float] = ...) -> None: ...

class Mix3D(_message.Message):
    __slots__ = ("prob", "frame", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    frame: Frame
    until: float
    def __init__(self, prob: _Optional[float] = ..., frame: _Optional[_Union[Frame, str]] = ..., until: _Optional[float] = ...) -> None: ...

class PolarMix(_message.Message):
    __slots__ = ("prob", "instance_classes", "swap_prob", "degrees", "rotations", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_CLASSES_FIELD_NUMBER: _ClassVar[int]
    SWAP_PROB_FIELD_NUMBER: _ClassVar[int]
    DEGREES_FIELD_NUMBER: _ClassVar[int]
    ROTATIONS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    instance_classes: _containers.RepeatedScalarFieldContainer[int]
    swap_prob: float
    degrees: float
    rotations: int
    until: float
    def __init__(self, prob: _Optional[float] = ..., instance_classes: _Optional[_Iterable[int]] = ..., swap_prob: _Optional[float] = ..., degrees: _Optional[float] = ..., rotations: _Optional[int] = ..., until: _Optional[float] = ...) -> None: ...

class LaserMix(_message.Message):
    __slots__ = ("prob", "bands", "low", "high", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    BANDS_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    bands: _containers.RepeatedScalarFieldContainer[int]
    low: float
    high: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., bands: _Optional[_Iterable[int]] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class OneOf(_message.Message):
    __slots__ = ("prob", "steps", "weights", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    weights: _containers.RepeatedScalarFieldContainer[float]
    until: float
    def __init__(self, prob: _Optional[float] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., weights: _Optional[_Iterable[float]] = ..., until: _Optional[float] = ...) -> None: ...

class Normalize(_message.Message):
    __slots__ = ("prob", "scale", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    scale: bool
    until: float
    def __init__(self, prob: _Optional[float] = ..., scale: _Optional[bool] = ..., until: _Optional[float] = ...) -> None: ...

class Flip(_message.Message):
    __slots__ = ("prob", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class Scale(_message.Message):
    __slots__ = ("prob", "low", "high", "per_axis", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    PER_AXIS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    low: float
    high: float
    per_axis: bool
    until: float
    def __init__(self, prob: _Optional[float] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., per_axis: _Optional[bool] = ..., until: _Optional[float] = ...) -> None: ...

class Translate(_message.Message):
    __slots__ = ("prob", "limit", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    limit: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., limit: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class Rotate(_message.Message):
    __slots__ = ("prob", "degrees", "axis", "until")
    class Axis(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        AXIS_UNSPECIFIED: _ClassVar[Rotate.Axis]
        AXIS_UP: _ClassVar[Rotate.Axis]
        AXIS_X: _ClassVar[Rotate.Axis]
        AXIS_Y: _ClassVar[Rotate.Axis]
        AXIS_Z: _ClassVar[Rotate.Axis]
        AXIS_ANY: _ClassVar[Rotate.Axis]
    AXIS_UNSPECIFIED: Rotate.Axis
    AXIS_UP: Rotate.Axis
    AXIS_X: Rotate.Axis
    AXIS_Y: Rotate.Axis
    AXIS_Z: Rotate.Axis
    AXIS_ANY: Rotate.Axis
    PROB_FIELD_NUMBER: _ClassVar[int]
    DEGREES_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    degrees: float
    axis: Rotate.Axis
    until: float
    def __init__(self, prob: _Optional[float] = ..., degrees: _Optional[float] = ..., axis: _Optional[_Union[Rotate.Axis, str]] = ..., until: _Optional[float] = ...) -> None: ...

class Jitter(_message.Message):
    __slots__ = ("prob", "sigma", "clip", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    sigma: float
    clip: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., sigma: _Optional[float] = ..., clip: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class Dropout(_message.Message):
    __slots__ = ("prob", "limit", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    limit: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., limit: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class PointWOLF(_message.Message):
    __slots__ = ("prob", "anchors", "sigma", "degrees", "scale", "shift", "until")
    PROB_FIELD_NUMBER: _ClassVar[int]
    ANCHORS_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    DEGREES_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    prob: float
    anchors: int
    sigma: float
    degrees: float
    scale: float
    shift: float
    until: float
    def __init__(self, prob: _Optional[float] = ..., anchors: _Optional[int] = ..., sigma: _Optional[float] = ..., degrees: _Optional[float] = ..., scale: _Optional[float] = ..., shift: _Optional[float] = ..., until: _Optional[float] = ...) -> None: ...

class AnalyzeRequest(_message.Message):
    __slots__ = ("clouds",)
    CLOUDS_FIELD_NUMBER: _ClassVar[int]
    clouds: Clouds
    def __init__(self, clouds: _Optional[_Union[Clouds, _Mapping]] = ...) -> None: ...

class AnalyzeResponse(_message.Message):
    __slots__ = ("centers", "patches", "scores", "divisions")
    CENTERS_FIELD_NUMBER: _ClassVar[int]
    PATCHES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    DIVISIONS_FIELD_NUMBER: _ClassVar[int]
    centers: Tensor
    patches: Tensor
    scores: Tensor
    divisions: Tensor
    def __init__(self, centers: _Optional[_Union[Tensor, _Mapping]] = ..., patches: _Optional[_Union[Tensor, _Mapping]] = ..., scores: _Optional[_Union[Tensor, _Mapping]] = ..., divisions: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("version", "bundle", "engine", "teacher_origin", "divider_origin", "groups", "group_size", "divisions", "steps", "limits")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    TEACHER_ORIGIN_FIELD_NUMBER: _ClassVar[int]
    DIVIDER_ORIGIN_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    DIVISIONS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    version: str
    bundle: str
    engine: str
    teacher_origin: str
    divider_origin: str
    groups: int
    group_size: int
    divisions: int
    steps: _containers.RepeatedScalarFieldContainer[str]
    limits: _containers.ScalarMap[str, int]
    def __init__(self, version: _Optional[str] = ..., bundle: _Optional[str] = ..., engine: _Optional[str] = ..., teacher_origin: _Optional[str] = ..., divider_origin: _Optional[str] = ..., groups: _Optional[int] = ..., group_size: _Optional[int] = ..., divisions: _Optional[int] = ..., steps: _Optional[_Iterable[str]] = ..., limits: _Optional[_Mapping[str, int]] = ...) -> None: ...
