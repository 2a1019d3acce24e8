"""Times single ops, in turns: `python -m tools.benchmarks.ops [--eager] [WORD...]`.

Without --eager each op runs in a graph's loop, which spreads the cost of a call and adds a few microseconds.
"""

import argparse
import functools
import importlib.util
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import hook
from tf_cpuopt.serving.report import table

torch: Any = importlib.import_module("torch") if importlib.util.find_spec("torch") else None

type Shape = tuple[int, ...]
_BINARY = (
    "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
).split()


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    shapes: Sequence[Shape]
    in_torch: Callable[..., Any] | None = None
    depth: int = 0  # multiply-adds per output; without, the op is judged by the bytes that it moves


def _torch_conv(stride: int, groups: int = 1) -> Callable[..., Any]:
    def conv(x: Any, w: Any) -> Any:
        weights = w.permute(3, 2, 0, 1) if groups == 1 else w.permute(2, 3, 0, 1)
        return torch.nn.functional.conv2d(
            x.permute(0, 3, 1, 2), weights, None, stride, w.shape[0] // 2, 1, groups
        )

    return conv


def _normalized(axes: Sequence[int], x: Any) -> Any:
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3)


def _attention(q: Any, k: Any, v: Any) -> Any:
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8) @ v


def _cases() -> Iterator[Case]:
    partial = functools.partial
    for m, k, n in (1, 1024, 1024), (16, 32, 32), (127, 333, 515), (1024, 1024, 1024), (2048, 2048, 1):
        yield Case("matmul", tf.matmul, [(m, k), (k, n)], lambda a, b: a @ b, k)
    yield Case(
        "matmul_transposed",
        partial(tf.matmul, transpose_b=True),
        [(1, 1024), (1024, 1024)],
        lambda a, b: a @ b.T,
        1024,
    )
    yield Case(
        "matmul_transposed",
        partial(tf.matmul, transpose_a=True),
        [(4096, 256), (4096, 256)],
        lambda a, b: a.T @ b,
        4096,
    )
    for batch, size in (500, 4), (24, 129):
        yield Case("batch_matmul", tf.matmul, [(batch, size, size)] * 2, lambda a, b: a @ b, size)
    yield Case(
        "einsum",
        partial(tf.einsum, "btnh,bsnh->bnts"),
        [(4, 127, 8, 64)] * 2,
        lambda *x: torch.einsum("btnh,bsnh->bnts", *x),
        64,
    )
    for tokens in 17, 512:
        yield Case(
            "attention",
            _attention,
            [(2, 8, tokens, 64)] * 3,
            lambda *x: torch.nn.functional.scaled_dot_product_attention(*x),
            2 * tokens,
        )
    for image in (1, 7, 7, 16), (3, 57, 55, 19), (8, 56, 56, 64):
        channels = image[-1]
        for taps, stride in (1, 1), (3, 1), (3, 2):
            conv = partial(tf.nn.conv2d, strides=stride, padding="SAME")
            yield Case(
                f"conv2d_stride{stride}",
                conv,
                [image, (taps, taps, channels, 2 * channels)],
                _torch_conv(stride),
                taps**2 * channels,
            )
        depthwise = partial(tf.nn.depthwise_conv2d, strides=[1] * 4, padding="SAME")
        yield Case("depthwise", depthwise, [image, (3, 3, channels, 1)], _torch_conv(1, channels))
        grown = (image[0], 2 * image[1], 2 * image[2], 16)
        yield Case(
            "conv2d_transpose",
            partial(tf.nn.conv2d_transpose, output_shape=grown, strides=2),
            [image, (4, 4, 16, channels)],
            None,
            4 * channels,
        )
        yield Case(
            "max_pool",
            partial(tf.nn.max_pool, ksize=3, strides=2, padding="SAME"),
            [image],
            lambda x: torch.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1),
        )
        yield Case("avg_pool", partial(tf.nn.avg_pool, ksize=2, strides=2, padding="VALID"), [image])
        pool = {"ksize": [1, 3, 3, 1], "strides": [1, 1, 1, 1], "padding": "SAME"}
        yield Case(
            "max_pool_gradient",
            lambda x, g, pool=pool: tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=g, grad=g, **pool),
            [image] * 2,
        )
        yield Case(
            "instance_norm",
            partial(_normalized, [1, 2]),
            [image],
            lambda x: torch.nn.functional.instance_norm(x.permute(0, 3, 1, 2)),
        )
        yield Case(
            "layer_norm", partial(_normalized, [3]), [image], lambda x: torch.layer_norm(x, x.shape[-1:])
        )
        yield Case("softmax", tf.nn.softmax, [image], lambda x: x.softmax(-1))
        yield Case("gelu", tf.nn.gelu, [image], lambda x: torch.nn.functional.gelu(x))
        yield Case(
            "transpose",
            partial(tf.transpose, perm=[0, 3, 1, 2]),
            [image],
            lambda x: x.permute(0, 3, 1, 2).contiguous(),
        )
        for name, axes in ("sum", (3,)), ("mean", (1, 2)), ("max", (0, 3)):
            yield Case(
                f"reduce_{name}",
                partial(getattr(tf, f"reduce_{name}"), axis=axes),
                [image],
                lambda x, name=name, axes=axes: getattr(x, name.replace("max", "amax"))(axes),
            )
    yield Case(
        "conv2d_grouped",
        partial(tf.nn.conv2d, strides=1, padding="SAME"),
        [(4, 56, 56, 128), (3, 3, 4, 128)],
        None,
        36,
    )
    yield Case(
        "conv1d", partial(tf.nn.conv1d, stride=1, padding="SAME"), [(3, 1001, 80), (5, 80, 128)], None, 400
    )
    yield Case(
        "conv3d",
        partial(tf.nn.conv3d, strides=[1] * 5, padding="SAME"),
        [(1, 17, 24, 24, 32), (3, 3, 3, 32, 32)],
        None,
        27 * 32,
    )
    for name in _BINARY:
        for batch in 1, 10:
            for other in (batch, 3, 244, 244), (1, 3, 1, 1):
                in_torch = torch and getattr(torch, "eq" if name == "equal" else name)
                yield Case(name, getattr(tf.math, name), [(batch, 3, 244, 244), other], in_torch)
    yield Case("add", tf.add, [(8,), (8,)], lambda a, b: a + b)


def _best_seconds(calls: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """The median call of the best of several short turns."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.01)  # the last contender's threads stop spinning
            times: list[float] = []
            while len(times) < 3 or sum(times) < 0.02:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], float(np.median(times)))
    return best


def _arrays(case: Case) -> list[np.ndarray]:
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in case.shapes]


def _in_graphs(case: Case) -> tuple[dict[str, float], float, float]:
    """Seconds for each contender, the operations of one op, and its bytes."""
    arrays = _arrays(case)
    output = case.function(*arrays).numpy()
    moved = output.nbytes + sum(array.nbytes for array in arrays)
    copies = int(np.clip(4e8 // (moved + output.size * case.depth // 4), 4, 64))
    inputs = [tf.constant(array) for array in arrays]

    def in_turn(*values: Any) -> Any:
        start = 0, case.function(*values)
        return tf.while_loop(
            lambda i, _: i < copies - 1,
            lambda i, _: (i + 1, case.function(*values)),
            start,
            parallel_iterations=1,
        )

    def graph() -> Callable[[], object]:
        call = functools.partial(
            tf.function(in_turn, autograph=False).get_concrete_function(*inputs), *inputs
        )
        call()
        return call

    with hook.paused():
        calls = {"stock": graph()}
    calls["tf_cpuopt"] = graph()
    if torch and (in_torch := case.in_torch):
        tensors = [torch.tensor(array) for array in arrays]
        calls["torch"] = lambda: functools.reduce(
            lambda *_: in_torch(*tensors), range(copies), None
        )  # keeps the last result too
    return (
        {name: seconds / copies for name, seconds in _best_seconds(calls).items()},
        2 * output.size * case.depth,
        moved,
    )


def _eager_seconds(index: int) -> float:
    case = list(_cases())[index]
    return _best_seconds({"": functools.partial(case.function, *map(tf.constant, _arrays(case)))}, rounds=1)[
        ""
    ]


def _eagerly(chosen: dict[int, Case]) -> Iterator[list[str]]:
    """An eager op's kernel is cached for the whole process, so each contender has its own."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, tf_cpuopt.disable) as stock, ProcessPoolExecutor(1, spawn) as ours:
        for index, case in chosen.items():
            turns = [
                [worker.submit(_eager_seconds, index).result() for worker in (stock, ours)] for _ in range(5)
            ]
            before, after = np.min(turns, 0)
            yield [*_title(case), f"{before * 1e6:.1f}", f"{after * 1e6:.1f}", f"{before / after:.2f}x"]


def _title(case: Case) -> list[str]:
    return [case.name, " ".join("x".join(map(str, shape)) for shape in case.shapes)]


def _peaks() -> tuple[float, float]:
    """Operations and bytes per second, from a large matmul and from a sum far larger than the caches."""
    square, long = tf.Variable(tf.ones([1536, 1536])), tf.ones([1 << 27])
    seconds = _best_seconds(
        {
            "multiply": lambda: tf_cpuopt.ops.fused_matmul(square, square),
            "read": lambda: tf_cpuopt.ops.reduce_sum(long),
        }
    )
    return 2 * 1536**3 / seconds["multiply"], 4 * (1 << 27) / seconds["read"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the ops whose names hold one of these")
    parser.add_argument("--eager", action="store_true")
    arguments = parser.parse_args()
    chosen = {
        i: case
        for i, case in enumerate(_cases())
        if any(word in case.name for word in arguments.words or [""])
    }
    header = ["Op", "Inputs", "Stock us", "tf_cpuopt us", "Over stock"]
    if arguments.eager:
        print(table(header, list(_eagerly(chosen))))
        return
    operations_per_second, bytes_per_second = _peaks()
    print(
        f"Peak: {operations_per_second / 1e9:.0f} GFLOP/s, {bytes_per_second / 1e9:.0f} GB/s from "
        "memory. Caches and Winograd can exceed them."
    )
    rows = []
    for case in chosen.values():
        seconds, operations, moved = _in_graphs(case)
        ours = seconds["tf_cpuopt"]
        compute, memory = operations / ours / operations_per_second, moved / ours / bytes_per_second
        share = f"{compute:.0%} of FLOP/s" if compute > memory else f"{memory:.0%} of bandwidth"
        ratios = [f"{seconds[name] / ours:.2f}x" if name in seconds else "" for name in ("stock", "torch")]
        rows.append([*_title(case), f"{seconds['stock'] * 1e6:.1f}", f"{ours * 1e6:.1f}", *ratios, share])
    print(table([*header, "Over PyTorch", "Share of peak"], rows))


if __name__ == "__main__":
    main()
