"""The engine's networks and training loop in PyTorch, written as a careful PyTorch user would.

`Training` can stand in for `softgauge.models.recurrent.training.Training`.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from softgauge.models.recurrent.network import Network
from softgauge.models.recurrent.training import Diverged, rates_of, starting_network

torch.set_num_threads(1)


class Model(nn.Module):
    """A `Network` as PyTorch's own layers."""

    def __init__(self, network, dropout=0.0):
        super().__init__()
        self.architecture = shape = network.architecture
        if shape.cell == "peephole":
            raise ValueError("PyTorch has no peephole cell.")
        cell = nn.GRU if shape.cell == "gru" else nn.LSTM
        self.recurrent = nn.ModuleList(cell(*sizes) for sizes in pairwise((network.channels, *shape.units)))
        widths = (shape.units[-1], *shape.dense, 1)
        self.dense = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        self.rows_back = torch.arange(shape.reach, -1, -shape.stride)[:, None]
        if shape.cell == "lstm":
            for layer in self.recurrent:  # Our LSTM has one bias where PyTorch's has two.
                layer.bias_hh_l0.requires_grad_(False).zero_()
        with torch.no_grad():
            for parameter, array in zip(self.weights(), network.weights, strict=True):
                parameter.copy_(torch.tensor(array))

    def weights(self):
        """In the order of `Network.weights`."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def network(self):
        return Network(self.architecture, tuple(weight.detach().numpy().copy() for weight in self.weights()))

    def forward(self, series, ends, noise=0.0):
        x = series[ends - self.rows_back]
        if noise:
            x = x + noise * torch.randn(x.shape[1:])
        for layer in self.recurrent[:-1]:
            x = self.dropout(layer(x)[0])
        x = self.dropout(self.recurrent[-1](x)[0][-1])
        for layer in self.dense[:-1]:
            x = layer(x).relu()
        return self.dense[-1](x)[:, 0]


class Training:
    def __init__(self, architecture, schedule, series, examples, seed, scale=None):
        if examples.weights is not None:
            raise ValueError("The peer has no example weights.")
        self._schedule, self._examples, self._random = schedule, examples, np.random.default_rng(seed)
        torch.manual_seed(seed)
        mean = None if schedule.zero_output else examples.targets.mean()
        network = starting_network(architecture, series.shape[1], mean, self._random)
        self._model = Model(network, schedule.dropout)
        self._average = Model(network) if schedule.average else self._model
        self._averaging, self._steps = rates_of(schedule, len(examples.ends)).averaging, 0
        self._series = torch.tensor(scale.apply(series) if scale else series).float()
        weights, decay = self._model.weights(), schedule.weight_decay
        groups = [
            {"params": [each for each in weights if each.ndim == ndim], "weight_decay": decay * (ndim == 2)}
            for ndim in (1, 2)
        ]
        self._optimiser = torch.optim.AdamW(
            groups if decay else weights, schedule.learning_rate, weight_decay=0.0, fused=True
        )

    def epoch(self):
        schedule, examples, count = self._schedule, self._examples, len(self._examples.ends)
        order = self._random.choice(count, min(count, schedule.max_windows or count), replace=False)
        ends, targets = torch.tensor(examples.ends[order]), torch.tensor(examples.targets[order]).float()
        weights, average, made = self._model.train().weights(), self._average.weights(), []
        for some, wanted in zip(ends.split(schedule.batch), targets.split(schedule.batch), strict=True):
            self._optimiser.zero_grad()
            estimates = self._model(self._series, some, schedule.input_noise)
            self._loss(estimates, wanted).backward()
            nn.utils.clip_grad_norm_(weights, schedule.clip_norm, foreach=True)
            self._optimiser.step()
            made.append(estimates.detach())
            if self._averaging:
                self._steps += 1
                share = self._averaging / (1 - (1 - self._averaging) ** self._steps)
                with torch.no_grad():
                    torch._foreach_lerp_(average, weights, share)
        if not math.isfinite(rmse := (torch.cat(made) - targets).square().mean().sqrt().item()):
            raise Diverged("Training diverged.")
        return rmse

    def _loss(self, estimates, wanted):
        if self._schedule.huber:
            return 2 * nn.functional.huber_loss(estimates, wanted, delta=self._schedule.huber)
        return nn.functional.mse_loss(estimates, wanted)

    @torch.no_grad()
    def estimate(self, ends):
        model = self._average.eval()
        return (
            torch.cat([model(self._series, some) for some in torch.tensor(ends).split(512)]).double().numpy()
        )

    def network(self):
        return self._average.network()
