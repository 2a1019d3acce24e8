"""Sixteen threads serve ever new shapes while weights change and models come and go: `tools/prove soak`."""

import ctypes
import faulthandler
import gc
import itertools
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tests import reference
from tests.safety.memory import memory
from tests.support import assert_close, normal

CALLERS, SHAPES = 16, list(itertools.product(range(1, 7), range(1, 33), range(1, 33)))


class Model(tf.Module):
    def __init__(self):
        self.taps, self.matrix = tf.Variable(normal(3, 3, 16, 32) / 12), tf.Variable(normal(32, 24) / 6)

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 16], name="x")], autograph=False)
    def __call__(self, x):
        """Returns the weights that it read too, since they change at any time."""
        taps, matrix = self.taps.read_value(), self.matrix.read_value()
        y = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(x, taps, 1, "SAME")), 2, 2, "SAME")
        return {"y": tf.nn.softmax(tf.tanh(y @ matrix)), "taps": taps, "matrix": matrix}


def verify(model, shape, rng):
    x = rng.standard_normal((*shape, 16), np.float32)
    answer = {name: np.asarray(value) for name, value in model(x).items()}
    y = reference.max_pool(np.maximum(reference.conv(x, answer["taps"], padding="SAME"), 0), 2, 2, "SAME")
    y = np.exp(np.tanh(y @ answer["matrix"]))
    assert_close(answer["y"], y / y.sum(-1, keepdims=True), 1e-4)


class Soak:
    def __init__(self, saved):
        self.saved, self.stop = saved, threading.Event()
        self.trained, self.loaded = Model(), tf.saved_model.load(saved)
        self.shapes, self.calls, self.writes, self.loads = set(), *(itertools.count() for _ in range(3))

    def call(self, seed):
        rng = np.random.default_rng(seed)
        while not self.stop.is_set():
            shape = SHAPES[next(self.calls) * 37 % len(SHAPES)]
            verify(self.loaded if rng.random() < 0.5 else self.trained, shape, rng)
            self.shapes.add(shape)

    def write(self):
        while not self.stop.wait(0.1):
            w = (self.trained.taps, self.trained.matrix)[next(self.writes) % 2]
            w.assign(normal(*w.shape) / 12)
            self.stop.wait(0.05)
            w.assign_add(normal(*w.shape) / 12)

    def reload(self):
        while not self.stop.wait(1):
            self.loaded = (tf.saved_model.load, tf_cpuopt.load)[next(self.loads) % 2](self.saved)

    def run(self, seconds):
        """Returns the resident memory at each second."""
        resident, bound = [], int(os.environ["TF_CPUOPT_CACHE_MB"]) << 20
        with ThreadPoolExecutor(CALLERS + 2) as pool:
            jobs = [
                *(pool.submit(self.call, seed) for seed in range(CALLERS)),
                *map(pool.submit, (self.write, self.reload)),
            ]
            try:
                while (len(resident) < seconds or len(self.shapes) < len(SHAPES)) and not any(
                    job.done() for job in jobs
                ):
                    time.sleep(1)
                    if len(resident) % 10 == 0:
                        gc.collect()  # a dropped model is a cycle of objects, which Python seldom looks for
                    ctypes.CDLL(None).malloc_trim(0)  # what is free but not yet returned is no leak
                    resident.append(memory("VmRSS"))
                    assert tf_cpuopt.stats()["cache_bytes"] <= bound
            finally:
                self.stop.set()
        for job in jobs:
            job.result()
        return resident


def main(seconds):
    faulthandler.dump_traceback_later(3 * seconds + 600, exit=True)  # a deadlock
    with tempfile.TemporaryDirectory() as saved:
        model = Model()
        tf.saved_model.save(model, saved, model.__call__)
        soak = Soak(saved)
        resident = soak.run(seconds)
    quarters = [statistics.median(quarter) / 2**20 for quarter in np.array_split(resident, 4)]
    print(
        f"{next(soak.calls)} answers checked on {len(soak.shapes)} shapes in {len(resident)} s;",
        f"{2 * next(soak.writes)} writes, {next(soak.loads)} loads; MB resident by quarter:",
        *(f"{megabytes:.0f}" for megabytes in quarters),
        tf_cpuopt.stats(),
    )
    assert quarters[3] < 1.05 * quarters[1], "memory does not level off"
    del soak, model
    gc.collect()
    time.sleep(1)
    assert tf_cpuopt.stats()["weight_bytes"] == 0, "the packed weights outlive their models"


if __name__ == "__main__":
    main(int(sys.argv[1]))
