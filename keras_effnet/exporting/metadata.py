"""The standard `TFLITE_METADATA`, from which MediaPipe and other apps learn a file's labels.

Each table lists its fields by their numbers in the published `metadata_schema.fbs`.
"""

from typing import Any

import flatbuffers
import numpy as np

from keras_effnet.architecture.description import Description
from keras_effnet.runs import LABELS_FILE
from keras_effnet.runtime.graph import INPUT

# A table is a dict, a vector of tables a list, a vector of floats a tuple, and an int one byte.
Table = dict[int, Any]
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES, _RGB, _NORMALIZATION, _AXIS_LABELS = 1, 2, 1, 1, 2


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, tuple):
        return builder.CreateNumpyVector(np.array(value, "float32"))
    if isinstance(value, list):
        tables = [_write(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    offsets = {n: _write(builder, x) for n, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for number, field in value.items():
        if number in offsets:
            builder.PrependUOffsetTRelativeSlot(number, offsets[number], 0)
        else:
            builder.PrependUint8Slot(number, field, 0)
    return builder.EndObject()


def _tensor(name: str, about: str, content: Table, most: float) -> Table:
    """`TensorMetadata`: name, description, content, and stats (max and min)."""
    return {0: name, 1: about, 3: content, 5: {0: (most,), 1: (0.0,)}}


def standard_metadata(description: Description) -> bytes:
    """`ModelMetadata` for an image classifier that normalises its pixels itself."""
    image = _tensor(INPUT, "RGB from 0 to 255.", {0: _IMAGE_PROPERTIES, 1: {0: _RGB}}, 255.0)
    image[4] = [{0: _NORMALIZATION, 1: {0: (0.0,), 1: (1.0,)}}]  # process units: mean and std
    output = _tensor("probabilities", "Of each class.", {0: _FEATURE_PROPERTIES, 1: {}}, 1.0)
    output[6] = [{0: LABELS_FILE, 2: _AXIS_LABELS}]  # associated files: name and type
    subgraph = {2: [image], 3: [output]}
    # Name, description, subgraphs and the least parser version.
    model = {0: description.architecture.name, 1: "Image classifier.", 3: [subgraph], 7: "1.0.0"}
    builder = flatbuffers.Builder(1024)
    builder.Finish(_write(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())
