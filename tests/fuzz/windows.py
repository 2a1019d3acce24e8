"""Convolutions and pooling as gathers, so that a differentiable reference needs no stock kernel for them."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Window(NamedTuple):
    sizes: tuple  # of the image
    taps: tuple
    strides: tuple
    dilations: tuple
    padding: object  # "SAME", "VALID", or a pair for each axis

    def _positions(self, axis):
        size, stride = self.sizes[axis], self.strides[axis]
        offsets = np.arange(self.taps[axis]) * self.dilations[axis]
        if self.padding == "SAME":
            total = max((size - 1) // stride * stride + offsets[-1] + 1 - size, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = (0, 0) if self.padding == "VALID" else self.padding[axis]
        return np.arange(-before, size + after - offsets[-1], stride)[:, None] + offsets

    @property
    def output(self):
        return tuple(len(self._positions(axis)) for axis in range(len(self.sizes)))

    def pixels(self):
        """For each output and tap, the pixel that it reads. One past the last stands for the padding."""
        count, axes = math.prod(self.sizes), list(map(self._positions, range(len(self.sizes))))
        index, outside = 0, False
        for axis, (size, positions) in enumerate(zip(self.sizes, axes, strict=True)):
            at = np.expand_dims(positions, [i for i in range(2 * len(axes)) if i % len(axes) != axis])
            index, outside = index * size + at, outside | (at < 0) | (at >= size)
        return np.where(outside, count, index).reshape(-1, math.prod(self.taps))

    def patches(self, x, fill=0.0):
        flat = tf.reshape(x, [x.shape[0], math.prod(self.sizes), x.shape[-1]])
        return tf.gather(tf.pad(flat, [(0, 0), (0, 1), (0, 0)], constant_values=fill), self.pixels(), axis=1)

    def _image(self, flat, channels):
        return tf.reshape(flat, [flat.shape[0], *self.output, channels])

    def conv(self, x, w):
        patches, (depth, channels) = self.patches(x), w.shape[-2:]
        groups = x.shape[-1] // depth
        patches = tf.reshape(patches, [*patches.shape[:3], groups, depth])
        w = tf.reshape(w, [-1, depth, groups, channels // groups])
        return self._image(tf.einsum("bptgc,tcgo->bpgo", patches, w), channels)

    def conv_transpose(self, y, w):
        channels, depth = w.shape[-2:]
        y = tf.reshape(y, [y.shape[0], math.prod(self.output), depth])
        parts = tf.einsum("bpo,tco->ptbc", y, tf.reshape(w, [-1, channels, depth]))
        sums = tf.math.unsorted_segment_sum(parts, self.pixels(), math.prod(self.sizes) + 1)[:-1]
        return tf.reshape(tf.transpose(sums, [1, 0, 2]), [y.shape[0], *self.sizes, channels])

    def average(self, x):
        counts = (self.pixels() < math.prod(self.sizes)).sum(1, keepdims=True)
        return self._image(tf.reduce_sum(self.patches(x), 2) / counts, x.shape[-1])

    def maximum(self, x):
        """As in TensorFlow, a NaN is passed over, and the result is never below the lowest float."""
        patches = self.patches(tf.where(tf.math.is_nan(x), -np.inf, x), -np.inf)
        # The padding comes last among equals.
        inside = (self.pixels() < math.prod(self.sizes))[:, :, None]
        order = np.where(inside, np.maximum(patches, -1e38), -np.inf)
        first = np.argmax(order, 2)[:, :, None] == np.arange(patches.shape[2])[:, None]
        largest = tf.reduce_sum(tf.where(first, patches, 0), 2)
        return self._image(tf.maximum(largest, tf.float32.min), x.shape[-1])
