"""The GPU's kernel: one block of threads trains one network on all the windows of its job.

Outside the matrix products, a thread keeps to one window of the tile (its lane), and the warps share out the
rows. Every sum is taken in a fixed order, so a seed gives the same bits in every run.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from softgauge.models.recurrent.compiling import compiled, source_digest
from softgauge.models.recurrent.engine import (
    AVERAGE,
    BETA_1,
    BETA_2,
    DECAYS,
    EPSILON,
    GRADIENTS,
    MOMENTUM,
    SQUARES,
    StepRule,
)
from softgauge.models.recurrent.gpu.product import (
    THREADS,
    WARPS,
    Matrix,
    Memory,
    device,
    lane,
    multiply,
    thread,
    warp,
)
from softgauge.models.recurrent.gpu.program import (
    ADD_PRODUCT,
    DROP,
    FILL,
    GATHER,
    GRU_STEP,
    LOSS,
    LSTM_BACK,
    LSTM_STEP,
    MULTIPLY,
    RELU,
    RELU_BACK,
    TILE,
)

_NETWORK = ["index", "memory", "weight_count", "work_rows", "stride"]
_PROGRAM = ["prepare", "forward", "stop"]
_DRAW = ["first_window", "window_stop", "dropout_key", "steps_taken"]
JOB = np.dtype(
    [(name, np.int64) for name in (*_NETWORK, *_PROGRAM, *_DRAW, "batch")]
    + [(name, np.float32) for name in StepRule._fields[1:]],
    align=True,
)
"""What one block does: its network's places and sizes, its operations, its windows and its `StepRule`."""
WINDOW = np.dtype(
    [("end", np.int32), ("target", np.float32), ("weight", np.float32), ("noise_row", np.int32)], align=True
)
"""One window of a `Draw`."""

# Beside a plain Python number, Numba would work in double precision, which is slow on most cards.
_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)

_inlined = cuda.jit(device=True, inline="always")
"""Only such a function can return a view."""


def _compile(digest: str) -> Any:
    def sweep(
        operations: Any,
        all_memory: Memory,
        history: Any,
        scales: Any,
        noise: Memory,
        jobs: Any,
        windows: Any,
        estimates: Memory,
        learning: bool,
    ) -> None:
        """Write an estimate for each window and, if `learning`, take an Adam step after each batch."""
        digest  # noqa: B018
        job = jobs[cuda.blockIdx.x]
        memory = all_memory[job.memory :]
        key = job.dropout_key
        step = job.steps_taken
        first_operation = job.prepare
        weights_shift = AVERAGE * job.weight_count if job.averaging and not learning else 0
        for batch_start in range(job.first_window, job.window_stop, job.batch):
            batch = windows[batch_start : min(batch_start + job.batch, job.window_stop)]
            for tile_start in range(0, len(batch), TILE):
                place = tile_start + lane()
                key += job.work_rows
                for index in range(first_operation, job.stop):
                    operation = operations[index]
                    kind = operation.kind
                    if kind in (MULTIPLY, ADD_PRODUCT):
                        multiply(
                            memory, operation.a, operation.b, operation.c, kind == ADD_PRODUCT, weights_shift
                        )
                    elif kind == GATHER:
                        # Spare lanes repeat the last window, to stay finite.
                        window = batch[min(place, len(batch) - 1)]
                        _gather(memory, operation.a, job, window, history, scales[job.index], noise)
                    elif kind == LOSS:
                        _loss(memory, operation.a, job.huber, batch, place, estimates[batch_start:])
                    elif kind >= LSTM_STEP:
                        _step_cells(memory, operation)
                    else:
                        _map_elements(memory, operation, job.dropout, key)
                    cuda.syncthreads()
                first_operation = job.forward
            if learning:
                step += 1
                _adam_step(memory, job, step)

    return compiled(cuda.jit, cuda.config, sweep)


@device
def _my_share(count: int) -> range:
    """Of so many rows, those that fall to this thread's warp."""
    return range(warp(), count, WARPS)


@_inlined
def _column(memory: Memory, matrix: Matrix) -> Memory:
    """This lane's column of a matrix's first step. It runs on below the matrix's last row."""
    return memory[matrix.start + lane() :: matrix.row_step]


@device
def _element(matrix: Matrix, row: int, t: int) -> Any:
    """Where this lane's number lies in a row, at step t."""
    return np.uint64(matrix.start + row * matrix.row_step + t * TILE + lane())


@device
def _gather(
    memory: Memory, inputs: Matrix, job: Any, window: Any, history: Any, scale: Any, noise: Memory
) -> None:
    """Put this lane's window into `inputs`: means of `stride` rows, scaled and offset."""
    steps = inputs.columns // TILE
    for place in _my_share(steps * inputs.rows):
        t, channel = divmod(place, inputs.rows)
        newest = window.end - job.stride * (steps - 1 - t)
        total = _ZERO
        for row in range(max(0, newest + 1 - job.stride), newest + 1):
            total += history[row, channel]
        scaled = (total / np.float32(job.stride) - scale[0, channel]) * scale[1, channel]
        memory[_element(inputs, channel, t)] = scaled + job.input_noise * noise[window.noise_row + channel]


@device
def _loss(memory: Memory, outputs: Matrix, huber: Any, batch: Any, place: int, estimates: Memory) -> None:
    """Hand over this lane's estimate, and put the gradient of the batch's mean Huber loss in its place."""
    if warp() == 0:
        gradient = 0.0
        if place < len(batch):
            estimates[place] = memory[_element(outputs, 0, 0)]
            error = min(max(estimates[place] - batch[place].target, -huber), huber)
            gradient = 2.0 * batch[place].weight * error / len(batch)
        memory[_element(outputs, 0, 0)] = gradient


@device
def _map_elements(memory: Memory, operation: Any, dropout: Any, key: int) -> None:
    """The operations that make each element of a from the same one of b. RELU_BACK finds the sums in a."""
    kind = operation.kind
    out = operation.a
    for t in range(out.columns // TILE):
        for row in _my_share(out.rows):
            value = np.float32(operation.number) if kind == FILL else memory[_element(operation.b, row, t)]
            if kind == DROP and dropout:
                value *= _dropout_factor(dropout, key + operation.number + t * out.rows + row)
            elif (kind == RELU and value < 0) or (kind == RELU_BACK and memory[_element(out, row, t)] <= 0):
                value = _ZERO
            memory[_element(out, row, t)] = value


@device
def _dropout_factor(dropout: Any, counter: int) -> Any:
    """0 with the chance `dropout`, or else what keeps the mean. The hash is that of the CPU's `uniform`."""
    bits = (int(counter) * TILE + lane()) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 16)) * 0x85EBCA6B) & 0xFFFFFFFF
    bits = ((bits ^ (bits >> 13)) * 0xC2B2AE35) & 0xFFFFFFFF
    uniform = np.float32(bits >> 8) * np.float32(2.0**-24)
    return _ONE / (_ONE - dropout) if uniform > dropout else _ZERO


@device
def _step_cells(memory: Memory, operation: Any) -> None:
    """One time step of a layer's cells, forward or backward. b has the gates, and c the state before."""
    kind = operation.kind
    n = operation.a.rows
    out = _column(memory, operation.a)
    gates = _column(memory, operation.b)
    before = _column(memory, operation.c)
    for j in _my_share(n):
        if kind == LSTM_STEP:
            _lstm_step(out, gates, before, n, j)
        elif kind == GRU_STEP:
            _gru_step(out, gates, before, n, j)
        elif kind == LSTM_BACK:
            _lstm_back(out, gates, before, memory[_element(operation.d, j, 0)], n, j)
        else:
            _gru_back(out, gates, before, memory[_element(operation.d, j, 0)], n, j)


@device
def _lstm_step(after: Memory, gates: Memory, before: Memory, n: int, j: int) -> None:
    """Unit j of n. Its sums become its gates i, f, g, o, with tanh(c) as a fifth."""
    sum_i, sum_f, sum_g, sum_o, c_before = (
        gates[j],
        gates[n + j],
        gates[2 * n + j],
        gates[3 * n + j],
        before[n + j],
    )
    i = _sigmoid(sum_i)
    f = _sigmoid(sum_f)
    g = math.tanh(sum_g)
    o = _sigmoid(sum_o)
    c = f * c_before + i * g
    tanh_c = math.tanh(c)
    gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j], gates[4 * n + j] = i, f, g, o, tanh_c
    after[j] = o * tanh_c
    after[n + j] = c


@device
def _lstm_back(carry: Memory, gates: Memory, before: Memory, dh: Any, n: int, j: int) -> None:
    """Unit j's gates become the gradients of its sums. `carry` takes that of c to the step before."""
    i, f, g, o, tanh_c = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j], gates[4 * n + j]
    dc = carry[j] + dh * o * (_ONE - tanh_c * tanh_c)
    gates[n + j] = dc * f * before[n + j] * (_ONE - f)
    gates[j] = dc * i * g * (_ONE - i)
    gates[2 * n + j] = dc * i * (_ONE - g * g)
    gates[3 * n + j] = dh * o * tanh_c * (_ONE - o)
    carry[j] = dc * f


@device
def _gru_step(after: Memory, gates: Memory, before: Memory, n: int, j: int) -> None:
    """Unit j of n. Its sums become its gates r, z, n; the fourth is the state's part of n's sum."""
    sum_r, sum_z, from_input, from_state, h_before = (
        gates[j],
        gates[n + j],
        gates[2 * n + j],
        gates[3 * n + j],
        before[j],
    )
    r = _sigmoid(sum_r)
    z = _sigmoid(sum_z)
    new = math.tanh(from_input + r * from_state)
    gates[j], gates[n + j], gates[2 * n + j] = r, z, new
    after[j] = new + z * (h_before - new)


@device
def _gru_back(dh_before: Memory, gates: Memory, before: Memory, dh: Any, n: int, j: int) -> None:
    """Unit j's gates become the gradients of its sums, and the step before gains its direct part of dh."""
    r, z, new, from_state, h_before = gates[j], gates[n + j], gates[2 * n + j], gates[3 * n + j], before[j]
    dh_before[j] += dh * z
    d_sum = dh * (_ONE - z) * (_ONE - new * new)
    gates[j] = d_sum * r * from_state * (_ONE - r)
    gates[n + j] = dh * (_ONE - z) * (h_before - new) * z
    gates[2 * n + j] = d_sum
    gates[3 * n + j] = d_sum * r


@device
def _sigmoid(x: Any) -> Any:
    return _HALF + _HALF * math.tanh(_HALF * x)


@device
def _adam_step(memory: Memory, job: Any, step: int) -> None:
    """Take AdamW's step number `step` (from 1), and clear the gradients."""
    count = job.weight_count
    gradients = memory[GRADIENTS * count : (GRADIENTS + 1) * count]
    momentum = memory[MOMENTUM * count :]
    squares = memory[SQUARES * count :]
    decays = memory[DECAYS * count :]
    average = memory[AVERAGE * count :]
    clip = min(_ONE, job.clip_norm / (_norm(gradients) + np.float32(1e-6)))
    second_correction = math.sqrt(_start_bias(np.float32(1 - BETA_2), step))
    rate = job.learning_rate * second_correction / _start_bias(np.float32(1 - BETA_1), step)
    share = job.averaging / _start_bias(job.averaging, step) if job.averaging else _ZERO
    epsilon = np.float32(EPSILON) * second_correction
    decay = job.decay
    for j in range(thread(), count, THREADS):
        gradient = gradients[j] * clip
        mean = momentum[j] + np.float32(1 - BETA_1) * (gradient - momentum[j])
        square = squares[j] + np.float32(1 - BETA_2) * (gradient * gradient - squares[j])
        weight = memory[j] * (_ONE - decay * decays[j]) - rate * mean / (math.sqrt(square) + epsilon)
        average[j] += share * (weight - average[j])
        memory[j] = weight
        gradients[j] = _ZERO
        momentum[j] = mean
        squares[j] = square
    cuda.syncthreads()


@device
def _start_bias(share: Any, step: int) -> Any:
    """1 - (1 - share)^step: how much of its true size a moving average has, if it started at zero."""
    return -math.expm1(np.float32(step) * math.log1p(-share))


@device
def _norm(values: Memory) -> Any:
    """The Euclidean norm, which all threads work out together and each gets."""
    partial_sums = cuda.shared.array(0, np.float32, alignment=16)
    total = _ZERO
    for j in range(thread(), len(values), THREADS):
        total += values[j] * values[j]
    partial_sums[thread()] = total
    cuda.syncthreads()
    total = _ZERO
    for other in range(THREADS):
        total += partial_sums[other]
    return math.sqrt(total)


sweep = _compile(source_digest())
