"""Image projects as popular repositories write them: a model, its loader and its loop's loss."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils import data


def _pictures(count=50):
    return data.TensorDataset(torch.rand(count, 3, 8, 8), torch.arange(count) % 4)


def _trunk(width=8):
    layers = nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def labelled(batch_size=8):
    return data.DataLoader(_pictures(), batch_size, shuffle=True)


def classify(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.boxes, self.classes = _trunk(), nn.Linear(8, 4), nn.Linear(8, 3)

    def forward(self, images, targets=None):
        features = self.trunk(torch.stack(list(images)))
        if targets is None:
            return [{"boxes": box} for box in self.boxes(features)]
        each = features.repeat_interleave(torch.tensor([len(t["labels"]) for t in targets]), 0)
        boxes, labels = (torch.cat([t[key] for t in targets]) for key in ("boxes", "labels"))
        return {
            "loss_box": functional.l1_loss(self.boxes(each), boxes),
            "loss_class": functional.cross_entropy(self.classes(each), labels),
        }


def scenes(batch_size=2):
    rows = [
        (image, {"boxes": torch.rand(3, 4), "labels": torch.arange(3), "image_id": n})
        for n, (image, _) in enumerate(_pictures())
    ]
    return data.DataLoader(rows, batch_size, collate_fn=lambda b: tuple(zip(*b, strict=True)))


def detect(model, batch):
    return sum(model(*batch).values())


class Projector(nn.Sequential):
    def __init__(self):
        super().__init__(_trunk(), nn.Linear(8, 16))


def two_views(batch_size=8):
    rows = [([image, image.flip(2)], label) for image, label in _pictures()]
    return data.DataLoader(rows, batch_size, shuffle=True, drop_last=True)


def contrast(model, batch):
    points = functional.normalize(model(torch.cat(batch[0])))
    scores = (points @ points.T).fill_diagonal_(-9)
    return functional.cross_entropy(scores, torch.arange(len(points)).roll(len(points) // 2))


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(192, 16), nn.Linear(4, 192)
        self.mean, self.spread = nn.Linear(16, 4), nn.Linear(16, 4)

    def forward(self, x):
        hidden = self.encode(x.flatten(1)).relu()
        mu, logvar = self.mean(hidden), self.spread(hidden)
        return self.decode(mu + torch.randn_like(mu) * (logvar / 2).exp()).sigmoid(), mu, logvar


def evidence(model, batch):
    again, mu, logvar = model(batch[0])
    divergence = (mu**2 + logvar.exp() - 1 - logvar).sum() / 2
    return functional.binary_cross_entropy(again, batch[0].flatten(1)) + divergence


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.label = nn.Embedding(100, 8), nn.Embedding(4, 8)
        self.down, self.up = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 3, 3, padding=1)

    def forward(self, x, t, y=None):
        condition = self.time(t) if y is None else self.time(t) + self.label(y)
        return self.up(self.down(x) + condition[..., None, None])


def denoise(model, batch):
    images, labels = batch
    noise, t = torch.randn_like(images), torch.randint(100, labels.shape)
    return functional.mse_loss(model(images + noise, t, labels), noise)


class DeeplySupervised(nn.Module):
    """Its second head has few parameters, and its backward pass is much of the work."""

    def __init__(self):
        super().__init__()
        self.trunk, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 4, 3, padding=1)

    def forward(self, x):
        features = self.trunk(x)
        larger = functional.interpolate(features, scale_factor=2)
        if self.training:
            return self.head(features), self.head(larger)[..., ::2, ::2]
        return self.head(features)


def masks(batch_size=8):
    rows = [(image, torch.randint(4, (8, 8))) for image, _ in _pictures()]
    return data.DataLoader(rows, batch_size)


def supervise(model, batch):
    main, auxiliary = (functional.cross_entropy(out, batch[1]) for out in model(batch[0]))
    return main + 0.4 * auxiliary


class LinearProbe(nn.Module):
    """Frozen by `no_grad` alone."""

    def __init__(self):
        super().__init__()
        self.backbone, self.head = _trunk(32).eval(), nn.Linear(32, 4)

    def forward(self, x):
        with torch.no_grad():
            features = self.backbone(x)
        return self.head(features)


class Classifier(nn.Sequential):
    def __init__(self):
        super().__init__(_trunk(), nn.Linear(8, 4))


def _mix(rows):
    images, labels = data.default_collate(rows)
    return 0.7 * images + 0.3 * images.flip(0), labels, labels.flip(0), 0.7


def balanced(batch_size=8):
    sampler = data.WeightedRandomSampler(torch.rand(50) + 0.1, num_samples=130)
    return data.DataLoader(
        _pictures(), batch_size, sampler=sampler, collate_fn=_mix, drop_last=True
    )


def mixed(model, batch):
    images, first, second, share = batch
    out, criterion = model(images), functional.cross_entropy
    return share * criterion(out, first) + (1 - share) * criterion(out, second)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = Projector()

    def forward(self, anchor, positive, negative=None):
        return [self.embed(x) for x in (anchor, positive, negative) if x is not None]


def triplets(batch_size=8):
    return data.DataLoader(data.TensorDataset(*torch.rand(3, 50, 3, 8, 8)), batch_size)


def margin(model, batch):
    return functional.triplet_margin_loss(*model(*batch))


def sharded(batch_size=8):
    pictures = _pictures(48)
    sampler = data.DistributedSampler(pictures, num_replicas=4, rank=0)
    return data.DataLoader(pictures, batch_size, sampler=sampler)
