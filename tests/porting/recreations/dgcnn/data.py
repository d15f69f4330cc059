"""Samples with a label of shape (1,), augmented and then shuffled in place on each read."""

from tests.porting.components import draw_permutation, draw_uniform


def translate_pointcloud(points):
    return points * draw_uniform(2 / 3, 3 / 2, 3) + draw_uniform(-0.2, 0.2, 3)


class ModelNet40:
    def __init__(self, clouds, labels, partition):
        self.clouds, self.labels = clouds[..., :3].copy(), labels[:, None]
        self.partition = partition

    def __len__(self):
        return len(self.clouds)

    def __getitem__(self, index):
        pointcloud = self.clouds[index, :200]
        if self.partition == "train":
            pointcloud = translate_pointcloud(pointcloud)
            pointcloud[:] = pointcloud[draw_permutation(len(pointcloud))]
        return pointcloud, self.labels[index]
