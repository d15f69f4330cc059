"""Checks that a mixed PyG batch still splits into its clouds. Takes the server address."""

import sys

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pointmix import InvalidInput, Mix3D, Mixer, MixSwap, PatchMix, WithDonors

clouds = [torch.rand(size, 3) for size in (50, 300, 120)]
input_batch = Batch.from_data_list(
    [
        Data(pos=cloud, x=-cloud, y=torch.tensor([i]), name=f"n{i}", num_nodes=len(cloud))
        for i, cloud in enumerate(clouds)
    ]
)

for num_points in (None, 64):
    mixer = Mixer(
        PatchMix(prob=1, frame="keep"), num_classes=3, num_points=num_points, address=sys.argv[1]
    )
    mixed_batch = mixer.on(carry=["x"])(input_batch, key=0)
    expected = mixer(clouds, [0, 1, 2], key=0)
    assert isinstance(mixed_batch, Batch)
    assert mixed_batch.num_nodes == len(mixed_batch.pos) == mixed_batch.ptr[-1]
    assert mixed_batch.batch.bincount().tolist() == [len(cloud) for cloud in expected.points]
    for i, sample in enumerate(mixed_batch.to_data_list()):
        assert torch.equal(sample.pos, expected.points[i])
        assert torch.equal(sample.x, -sample.pos)
        assert torch.equal(sample.y[0], expected.labels[i])
        assert (sample.name, sample.num_nodes) == (f"n{i}", len(sample.pos))
    assert torch.equal(input_batch[1].pos, clouds[1])
    assert input_batch.y.tolist() == [0, 1, 2]

[wrapped_batch] = mixer.wrap([input_batch], carry=["x"])
assert [len(sample.x) for sample in wrapped_batch.to_data_list()] == [64] * 3

input_batch.edge_index = torch.zeros(2, 5, dtype=torch.long)
for fields, expected_message in (({}, "field 'x'"), ({"carry": ["x"]}, "build it after mixing")):
    message = ""
    try:
        mixer.on(**fields)(input_batch)
    except InvalidInput as error:
        message = str(error)
    assert expected_message in message, message


def make_scene(index):
    """The label of a point is the index of its scene, and `x` is its coordinates and that index."""
    cloud = clouds[index]
    labels = torch.full((len(cloud),), index)
    return Data(
        pos=cloud,
        x=torch.column_stack([cloud, labels]),
        y=labels,
        instance=torch.arange(len(cloud)) % 2,
        name=f"n{index}",
    )


scenes = [make_scene(index) for index in range(3)]
mixer = Mixer(Mix3D(prob=1), address=sys.argv[1])
fields = {"copies": {"x": {"xyz": 0}}}
collate = mixer.collate(DataLoader(scenes).collate_fn, **fields)
for loader in (
    mixer.wrap(DataLoader(scenes, 3), **fields),
    mixer.wrap(DataLoader(WithDonors(scenes), 1), **fields),
    torch.utils.data.DataLoader(WithDonors(scenes), 2, collate_fn=collate),
):
    batches = list(loader)
    for mixed_batch in batches:
        assert torch.equal(mixed_batch.batch.bincount(), mixed_batch.ptr.diff())
        assert mixed_batch.num_nodes == len(mixed_batch.y) == mixed_batch.ptr[-1]
    samples = [sample for mixed_batch in batches for sample in mixed_batch.to_data_list()]
    assert [sample.name for sample in samples] == ["n0", "n1", "n2"]
    for index, sample in enumerate(samples):
        assert torch.equal(sample.x, torch.column_stack([sample.pos, sample.y]))
        base_size, partner_index = len(clouds[index]), int(sample.y[-1])
        partner_size = len(clouds[partner_index])
        assert sample.y.tolist() == [index] * base_size + [partner_index] * partner_size
        assert len(sample.instance.unique()) == 4

for scene in scenes:
    scene.category = torch.tensor([1])
    del scene.x
mixer = Mixer(MixSwap(prob=1), num_classes=2, address=sys.argv[1])
part_batch = mixer.on(target="hard")(Batch.from_data_list(scenes))
assert part_batch.category.tolist() == [1, 1, 1]
assert all(len(sample.y.unique()) > 1 for sample in part_batch.to_data_list())

for scene in scenes:
    del scene.category
message = ""
try:
    mixer.on()(Batch.from_data_list(scenes))
except InvalidInput as error:
    message = str(error)
assert "use Mix3D, PolarMix or LaserMix" in message, message
