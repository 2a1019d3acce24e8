"""Keras models as what `predict` computes."""

import contextlib
import io
from pathlib import Path
from typing import Any

from tf_cpuopt.serving.state import random_state_kept


def predict(model: Any, *inputs: Any) -> Any:
    """A plain call would leave on the layers that take `training=True` by default, such as augmentation."""
    return model.predict_step((inputs[0],)) if len(inputs) == 1 else model(*inputs, training=False)


def export(file: Path, directory: str) -> None:
    import keras  # slow, and only this needs it
    from keras.src.export.export_utils import get_input_signature

    with random_state_kept(), contextlib.redirect_stdout(io.StringIO()):
        model = keras.saving.load_model(file, compile=False)
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", lambda *inputs: predict(model, *inputs), get_input_signature(model))
        archive.write_out(directory, verbose=False)
