"""The engine's networks and training loop in PyTorch, written as a careful PyTorch user would.

`train` has the signature of `softgauge.models.recurrent.training.train`, so it can stand in for it.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from softgauge.models.recurrent.network import Network
from softgauge.models.recurrent.training import Diverged, Trained, starting_network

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

    def forward(self, series, ends):
        x = series[ends - self.rows_back]
        for layer in self.recurrent[:-1]:
            x = self.dropout(layer(x)[0])
        x = self.dropout(self.recurrent[-1](x)[0][-1])
        for layer in self.dense[:-1]:
            x = layer(x).relu()
        return self.dense[-1](x)[:, 0]


def train(architecture, schedule, series, training, validation, seed, keep_going=None):
    weighted = any(examples and examples.weights is not None for examples in (training, validation))
    if weighted or schedule.average or schedule.input_noise or schedule.weight_decay or schedule.huber:
        raise ValueError("The peer has no example weights, averaging, input noise, decay or Huber loss.")
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    mean = None if schedule.zero_output else training.targets.mean()
    network = starting_network(architecture, series.shape[1], mean, random)
    model, series = Model(network, schedule.dropout), torch.tensor(series)
    optimiser = torch.optim.Adam(model.weights(), schedule.learning_rate, fused=True)
    train_rmse, valid_rmse, best_epoch, best_estimates, stopped = [], [], 0, np.empty(0), False
    for epoch in range(1, schedule.epochs + 1):
        train_rmse.append(_epoch(model, optimiser, schedule, series, training, random))
        if not math.isfinite(train_rmse[-1]):
            raise Diverged(f"Training diverged in epoch {epoch}.")
        estimates, score = np.empty(0), math.nan
        if validation is not None:
            estimates = _estimate(model, series, validation.ends)
            valid_rmse.append(score := math.sqrt(np.mean((estimates - validation.targets) ** 2)))
        if validation is None or score < min(valid_rmse[:-1], default=math.inf):
            network, best_epoch, best_estimates = model.network(), epoch, estimates
        stopped = keep_going is not None and not keep_going(epoch, score)
        if stopped or epoch - best_epoch == schedule.patience:
            break
    return Trained(network, tuple(train_rmse), tuple(valid_rmse), best_epoch, stopped, best_estimates)


def _epoch(model, optimiser, schedule, series, examples, random):
    count = len(examples.ends)
    order = random.choice(count, min(count, schedule.max_windows or count), replace=False)
    ends, targets = torch.tensor(examples.ends[order]), torch.tensor(examples.targets[order]).float()
    weights, squared_error = model.train().weights(), 0.0
    for some, wanted in zip(ends.split(schedule.batch), targets.split(schedule.batch), strict=True):
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(model(series, some), wanted)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, schedule.clip_norm, foreach=True)
        optimiser.step()
        squared_error += loss.item() * len(some)
    return math.sqrt(squared_error / len(order))


@torch.no_grad()
def _estimate(model, series, ends):
    return torch.cat([model.eval()(series, some) for some in torch.tensor(ends).split(512)]).double().numpy()
