"""The published networks as their papers describe them, in plain eager PyTorch.

No layer is folded, merged or skipped. Modules have the published names, so checkpoints load as is.
Both take the same inputs as pointmix's graphs, so a comparison excludes patch extraction.
"""

import torch
from torch import nn
from torch.nn import functional as F


class ModuleContainer(nn.Module):
    """A container of modules, under the names that they have in a checkpoint."""

    def __init__(self, **modules):
        super().__init__()
        for name, module in modules.items():
            self.add_module(name, module)


def _build_pointwise_mlp(in_channels, hidden_channels, out_channels):
    return nn.Sequential(
        nn.Conv1d(in_channels, hidden_channels, 1),
        nn.BatchNorm1d(hidden_channels),
        nn.ReLU(inplace=True),
        nn.Conv1d(hidden_channels, out_channels, 1),
    )


def _build_head_layers(in_features, out_features):
    linear = nn.Linear(in_features, out_features)
    return linear, nn.BatchNorm1d(out_features), nn.ReLU(inplace=True), nn.Dropout()


class PointMae(nn.Module):
    """Point-MAE's classifier. Returns the logits, and Eq. 6 from its last block's attention."""

    def __init__(self):
        super().__init__()
        self.encoder = ModuleContainer(
            first_conv=_build_pointwise_mlp(3, 128, 256),
            second_conv=_build_pointwise_mlp(512, 512, 384),
        )
        self.cls_token = nn.Parameter(torch.zeros(1, 1, 384))
        self.cls_pos = nn.Parameter(torch.zeros(1, 1, 384))
        self.pos_embed = nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, 384))
        blocks = (
            ModuleContainer(
                norm1=nn.LayerNorm(384),
                attn=ModuleContainer(
                    qkv=nn.Linear(384, 1152, bias=False), proj=nn.Linear(384, 384)
                ),
                norm2=nn.LayerNorm(384),
                mlp=ModuleContainer(fc1=nn.Linear(384, 1536), fc2=nn.Linear(1536, 384)),
            )
            for _ in range(12)
        )
        self.blocks = ModuleContainer(blocks=nn.ModuleList(blocks))
        self.norm = nn.LayerNorm(384)
        self.cls_head_finetune = nn.Sequential(
            *_build_head_layers(768, 256), *_build_head_layers(256, 256), nn.Linear(256, 40)
        )

    def forward(self, patches, centers):
        cloud_count, patch_count, patch_size, _ = patches.shape
        point_features = self.encoder.first_conv(patches.flatten(0, 1).transpose(1, 2))
        pooled = point_features.max(2, keepdim=True).values.expand(-1, -1, patch_size)
        tokens = self.encoder.second_conv(torch.cat([pooled, point_features], 1)).max(2).values
        tokens = tokens.view(cloud_count, patch_count, -1)
        x = torch.cat([self.cls_token.expand(cloud_count, -1, -1), tokens], 1)
        positions = torch.cat(
            [self.cls_pos.expand(cloud_count, -1, -1), self.pos_embed(centers)], 1
        )
        for block in self.blocks.blocks:
            x = x + positions
            qkv = block.attn.qkv(block.norm1(x)).view(cloud_count, -1, 3, 6, 64)
            queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
            attention = (queries @ keys.transpose(2, 3) / 8).softmax(3)
            x = x + block.attn.proj((attention @ values).transpose(1, 2).flatten(2))
            x = x + block.mlp.fc2(F.gelu(block.mlp.fc1(block.norm2(x))))
        x = self.norm(x)
        logits = self.cls_head_finetune(torch.cat([x[:, 0], x[:, 1:].max(1).values], 1))
        weighted = attention[:, :, 0, 1:] * values[:, :, 1:].norm(dim=3)
        return logits, (weighted / weighted.sum(2, keepdim=True)).mean(1)


class SetAttention(nn.Module):
    """Point MixSwap's attention block. Returns its output and its attention weights."""

    def __init__(self, query_width, context_width, width):
        super().__init__()
        self.fc_q, self.fc_o = nn.Linear(query_width, width), nn.Linear(width, width)
        self.fc_k, self.fc_v = nn.Linear(context_width, width), nn.Linear(context_width, width)

    def forward(self, x, context):
        queries, keys = self.fc_q(x), self.fc_k(context)
        attention = (queries @ keys.transpose(1, 2) / keys.shape[2] ** 0.5).softmax(2)
        attended = queries + attention @ self.fc_v(context)
        return attended + F.relu(self.fc_o(attended)), attention


def _compute_edge_features(x, neighbor_count=20):
    """Map (B, F, N) features to (B, 2F, N, neighbor_count) edges: [neighbor − center, center]."""
    features = x.transpose(1, 2)
    squared_norms = (x * x).sum(1, keepdim=True)
    similarity = 2 * features @ x - squared_norms - squared_norms.transpose(1, 2)
    neighbor_indices = similarity.topk(neighbor_count, dim=2).indices
    cloud_indices = torch.arange(len(x), device=x.device)[:, None, None]
    neighbors = features.contiguous()[cloud_indices, neighbor_indices]
    centers = features[:, :, None].expand_as(neighbors)
    return torch.cat([neighbors - centers, centers], 3).permute(0, 3, 1, 2)


class MixSwapDgcnn(nn.Module):
    """Point MixSwap on DGCNN. Returns the logits, and the logarithm of the division map."""

    def __init__(self):
        super().__init__()
        backbone = {}
        channels = [(6, 64), (128, 64), (128, 128), (256, 256), (512, 1024)]
        for i, (in_channels, out_channels) in enumerate(channels, 1):
            conv, norm = (nn.Conv2d, nn.BatchNorm2d) if i < 5 else (nn.Conv1d, nn.BatchNorm1d)
            backbone[f"bn{i}"] = norm(out_channels)
            backbone[f"conv{i}"] = nn.Sequential(
                conv(in_channels, out_channels, 1, bias=False),
                backbone[f"bn{i}"],
                nn.LeakyReLU(0.2),
            )
        self.feature_extrator = ModuleContainer(**backbone)  # the misspelling is the authors'
        self.cls_token = nn.Parameter(torch.zeros(1, 3, 1024))
        self.encoder = nn.ModuleList([SetAttention(1024, 1024, 512)])
        self.attn1, self.attn2 = SetAttention(1024, 512, 1024), SetAttention(512, 1024, 1024)
        self.linear1, self.bn6 = nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)
        self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.linear3 = nn.Linear(256, 40)

    def forward(self, points):
        backbone = self.feature_extrator
        x = points.transpose(1, 2)
        edge_outputs = []
        for conv in (backbone.conv1, backbone.conv2, backbone.conv3, backbone.conv4):
            x = conv(_compute_edge_features(x)).max(3).values
            edge_outputs.append(x)
        x = backbone.conv5(torch.cat(edge_outputs, 1)).transpose(1, 2)
        x = self.encoder[0](x, x)[0]
        division_features, division_map = self.attn1(self.cls_token.expand(len(x), -1, -1), x)
        x = self.attn2(x, division_features)[0]
        x = torch.cat([x.max(1).values, x.mean(1)], 1)
        x = F.leaky_relu(self.bn6(self.linear1(x)), 0.2)
        x = F.leaky_relu(self.bn7(self.linear2(x)), 0.2)
        return self.linear3(x), division_map.log()


REFERENCE_CLASSES = {"teacher": PointMae, "divider": MixSwapDgcnn}


def build_reference(role, state):
    """Return the published network of `role` with the weights `state`, in evaluation mode."""
    network = REFERENCE_CLASSES[role]()
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)
