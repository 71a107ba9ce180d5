"""The engine's networks and training loop in PyTorch, written as a careful PyTorch user would.

`TorchEngine` and `TorchGpuEngine` can stand in for our own engines.
"""

from itertools import pairwise

import torch
from torch import nn

from softgauge.models.recurrent.network import Network
from softgauge.models.windows import trailing_means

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
        self.register_buffer("rows_back", torch.arange(shape.reach, -1, -shape.stride)[:, None])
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
        return Network(
            self.architecture, tuple(weight.detach().cpu().numpy().copy() for weight in self.weights())
        )

    def forward(self, series, ends, noise=0.0):
        x = series[ends - self.rows_back]
        if noise:
            x = x + noise * torch.randn(x.shape[1:], device=x.device)
        for layer in self.recurrent[:-1]:
            x = self.dropout(layer(x)[0])
        x = self.dropout(self.recurrent[-1](x)[0][-1])
        for layer in self.dense[:-1]:
            x = layer(x).relu()
        return self.dense[-1](x)[:, 0]


class TorchEngine:
    device = "cpu"

    def __init__(self, trainees, history):
        self._learners = [Learner(trainee, history, self.device) for trainee in trainees]

    def learn(self, draws):
        made = {index: self._learners[index].learn(draw) for index, draw in draws.items()}
        return {index: estimates.double().cpu().numpy() for index, estimates in made.items()}

    def estimate(self, ends):
        return {index: self._learners[index].estimate(rows) for index, rows in ends.items()}

    def network(self, index):
        return self._learners[index].average.network()


class TorchGpuEngine(TorchEngine):
    device = "cuda"


class Learner:
    """One network and its optimiser. The examples' weights are taken to be equal."""

    def __init__(self, trainee, history, device):
        self.rule = rule = trainee.rule
        self.device = device
        self.model = Model(trainee.network, rule.dropout).to(device)
        self.average = Model(trainee.network).to(device) if rule.averaging else self.model
        self.steps = 0
        offsets, factors = trainee.offsets_and_factors()
        series = trailing_means(history, trainee.network.architecture.stride)
        self.series = torch.tensor((series - offsets) * factors, device=device)
        weights = self.model.weights()
        decay = rule.decay / rule.learning_rate
        groups = [
            {
                "params": [array for array in weights if array.ndim == ndim],
                "weight_decay": decay * (ndim == 2),
            }
            for ndim in (1, 2)
        ]
        self.optimiser = torch.optim.AdamW(
            groups if decay else weights, rule.learning_rate, weight_decay=0.0, fused=True
        )

    def learn(self, draw):
        rule = self.rule
        ends = torch.tensor(draw.ends, device=self.device)
        targets = torch.tensor(draw.targets, device=self.device).float()
        weights = self.model.train().weights()
        average = self.average.weights()
        made = []
        for batch, wanted in zip(ends.split(rule.batch), targets.split(rule.batch), strict=True):
            self.optimiser.zero_grad()
            estimates = self.model(self.series, batch, rule.input_noise)
            self._loss(estimates, wanted).backward()
            nn.utils.clip_grad_norm_(weights, rule.clip_norm, foreach=True)
            self.optimiser.step()
            made.append(estimates.detach())
            if rule.averaging:
                self.steps += 1
                share = rule.averaging / (1 - (1 - rule.averaging) ** self.steps)
                with torch.no_grad():
                    torch._foreach_lerp_(average, weights, share)
        return torch.cat(made)

    def _loss(self, estimates, wanted):
        if self.rule.huber < torch.inf:
            return 2 * nn.functional.huber_loss(estimates, wanted, delta=self.rule.huber)
        return nn.functional.mse_loss(estimates, wanted)

    @torch.no_grad()
    def estimate(self, ends):
        model = self.average.eval()
        batches = torch.tensor(ends, device=self.device).split(512)
        return torch.cat([model(self.series, batch) for batch in batches]).double().cpu().numpy()
