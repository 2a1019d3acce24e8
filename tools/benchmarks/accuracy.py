"""How often the pretrained models pick float32's top class in bfloat16 and int8, and how much sooner.

The inputs are the photographs of Debian's package tuxpaint-stamps-default and the sayings of its `fortunes`.
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt.serving import bench
from tools.benchmarks import models

CALIBRATION, BATCH = 32, 8
_PHOTOGRAPHED = ("animals", "clothes", "food", "hobbies", "household", "plants", "sports", "town", "vehicles")


def photographs(share: Path) -> np.ndarray:
    def on_white(path: Path) -> Any:
        image = (
            tf.image.resize_with_pad(tf.io.decode_png(path.read_bytes(), 4), 224, 224, antialias=True) / 255
        )
        color = (image[..., :3] * image[..., 3:] + 1 - image[..., 3:]).numpy()
        return np.moveaxis((color - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 2, 0).astype(np.float32)

    paths = sorted(
        path for kind in _PHOTOGRAPHED for path in (share / "tuxpaint/stamps" / kind).rglob("*.png")
    )
    return np.stack(
        [on_white(path) for path in paths if "cartoon" not in str(path) and "mirror" not in path.name]
    )


def sayings(share: Path) -> np.ndarray:
    """Their first 128 tokens, run together with those that follow."""
    from transformers.models.auto.tokenization_auto import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.PRETRAINED_DISTILBERT)
    texts = (share / "games/fortunes/people").read_text().split("\n%\n")
    joined = [" ".join(texts[start : start + 12]) for start in range(0, len(texts) - 12, 2)]
    return np.array(
        [ids for ids in tokenizer(joined, truncation=True, max_length=128).input_ids if len(ids) == 128],
        np.int32,
    )


def compare(name: str, inputs: np.ndarray, directory: Path) -> None:
    models.SERVING[name].export(directory / "source")
    inputs = np.random.default_rng(0).permutation(inputs)
    calibration, held_out = np.split(inputs[:CALIBRATION], CALIBRATION // BATCH), inputs[CALIBRATION:]
    results = {
        precision: tf_cpuopt.optimize(directory / "source", directory / precision, precision, calibration)
        for precision in ("fp32", "bf16", "int8")
    }
    timings = bench.race(
        {
            precision: functools.partial(
                bench.loaded, directory / precision, "serving_default", {"x": held_out[:1]}
            )
            for precision in results
        }
    )
    picks = {}
    for precision, result in results.items():
        model = tf_cpuopt.load(result.target)
        picks[precision] = np.array([model(x[None])["output_0"].argmax() for x in held_out])
        kept = [sum(map(len, layers.values())) for layers in (result.kept_in_fp32, result.kept_in_bf16)]
        agree, ratio = (
            np.mean(picks[precision] == picks["fp32"]),
            timings["fp32"].p50_ms / timings[precision].p50_ms,
        )
        print(
            f"{name}, {precision}: {agree:.1%} of {len(held_out)} agree, {ratio:.2f}x,",
            f"{kept[0]} layers kept in fp32 and {kept[1]} in bf16",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"), help="where the packages' data is")
    share = parser.parse_args().share
    for name, read in ("pretrained_resnet50", photographs), ("pretrained_distilbert", sayings):
        with tempfile.TemporaryDirectory() as directory:
            compare(name, read(share), Path(directory))


if __name__ == "__main__":
    main()
