"""Lists a TensorFlow Datasets set. Its pictures stay in its files, and are read on demand."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_effnet import internals
from keras_effnet.data.example import TFDS_PREFIX, Example, Listing, Record
from keras_effnet.data.folders import SPLIT_NAMES, clean_name
from keras_effnet.errors import UserError, some_of
from keras_effnet.progress import progress

# A TFRecord's length and its checksum come before the data, and the data's checksum after.
_HEADER, _FOOTER = 12, 4


def _fields(serialized: bytes) -> Any:
    return tf.train.Example.FromString(serialized).features.feature


class _TFRecordFile:
    """A place is a record's offset and length."""

    def __init__(self, path: Any, image_key: str) -> None:
        self.path, self.image_key = path, image_key

    def scan(self) -> Iterator[tuple[Any, bytes]]:
        offset = 0
        for batch in tf.data.TFRecordDataset(str(self.path), buffer_size=2**23).batch(64):
            for serialized in batch.numpy():
                yield (offset + _HEADER, len(serialized)), serialized
                offset += _HEADER + len(serialized) + _FOOTER

    def serialized(self, place: Any) -> bytes:
        with self.path.open("rb") as file:
            file.seek(place[0])
            return file.read(place[1])

    def image(self, place: Any) -> bytes:
        """Empty if `place` holds none any more."""
        try:
            return b"".join(_fields(self.serialized(place))[self.image_key].bytes_list.value[:1])
        except DecodeError:
            return b""


@lru_cache(maxsize=256)
def _array_record(path: Any) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(str(path), options="readahead_buffer_size:0")


class _ArrayRecordFile(_TFRecordFile):
    """A place is a record's number."""

    def scan(self) -> Iterator[tuple[Any, bytes]]:
        return ((n, self.serialized(n)) for n in range(_array_record(self.path).num_records()))

    def serialized(self, place: Any) -> bytes:
        return _array_record(self.path).read([place])[0]


class _Split(Sequence[Example]):
    """Scanned once, when first used, so that scoring a test split never reads the training one."""

    def __init__(self, name: str, files: list[_TFRecordFile], label_key: str, names: list[str]):
        self._name, self._files, self._label_key, self._names = name, files, label_key, names

    def _scan(self) -> Iterator[Example]:
        records = ((file, *record) for file in self._files for record in file.scan())
        for number, (file, place, serialized) in enumerate(records):
            fields = _fields(serialized)
            index = fields[self._label_key].int64_list.value[0]
            digest = hashlib.sha256(fields[file.image_key].bytes_list.value[0]).digest()[:16]
            label = self._names[index] if index >= 0 else ""
            yield Example(f"{self._name}[{number}]", Record(file, place, digest), label, index)

    def is_labelled(self) -> bool:
        """Competitions publish their test images with every label -1."""
        return any(example.label for example, _ in zip(self._scan(), range(16), strict=False))

    @cached_property
    def _examples(self) -> list[Example]:
        return [x for x in progress(self._scan(), f"Listing {self._name}") if x.label]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Any) -> Any:
        return self._examples[index]


def _prepared(name: str) -> Any:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
    except (ValueError, TypeError) as error:
        reason = "" if isinstance(error, tfds.core.DatasetNotFoundError) else f" ({error})"
        raise UserError(
            f"TensorFlow Datasets has no set {name!r}{reason}. See its catalogue for the names, "
            "and set TFDS_DATA_DIR if your prepared sets are not in ~/tensorflow_datasets."
        ) from error
    keys = _keys(builder.info, name)
    try:
        if not builder.is_prepared():
            with internals.few_tfds_retries():
                builder.download_and_prepare()
    except Exception as error:  # each set's own code runs here
        if manual := builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
            raise UserError(
                f"{TFDS_PREFIX}{name} needs files that you fetch yourself, with manual_dir being "
                f"{builder.data_dir_root}/downloads/manual. {' '.join(manual.split())}"
            ) from error
        raise UserError(
            f"Could not download and prepare {TFDS_PREFIX}{name} ({type(error).__name__}: "
            f"{str(error).strip().partition(chr(10))[0][:200]}). Check the connection, or run "
            f"`tfds build {name}` elsewhere and copy the result into {builder.data_dir_root}."
        ) from error
    return builder.info, *keys


def _keys(info: Any, name: str) -> list[str]:
    """The image's and the label's feature: the set's supervised pair, or the usual or only one."""
    import tensorflow_datasets as tfds

    keys = []
    for kind, usual in ((tfds.features.Image, "image"), (tfds.features.ClassLabel, "label")):
        found = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in found]
        if not preferred and len(found) != 1:
            raise UserError(
                f"{TFDS_PREFIX}{name} is no image-classification set: it needs one {kind.__name__} "
                f"feature, and has {some_of(info.features.keys())}."
            )
        keys.append((preferred or found)[0])
    return keys


def list_tfds(name: str) -> Listing:
    """The labelled train, validation and test splits. The set is downloaded if need be."""
    info, image_key, label_key = _prepared(name)
    kinds = {"tfrecord": _TFRecordFile, "array_record": _ArrayRecordFile}
    stored_as = info.file_format.value if info.file_format else "tfrecord"
    if stored_as not in kinds:
        raise UserError(f"{TFDS_PREFIX}{name} is stored as {stored_as}. Build it as tfrecord.")
    names = [clean_name(label) for label in info.features[label_key].names]
    names = [f"{x} ({i})" if names.count(x) > 1 else x for i, x in enumerate(names)]
    roles = {split: SPLIT_NAMES[split] for split in info.splits if split in SPLIT_NAMES}
    if len(info.splits) == 1:
        roles = roles or dict.fromkeys(info.splits, "train")
    listing = {}
    for split, role in roles.items():
        files = [kinds[stored_as](path, image_key) for path in info.splits[split].filepaths]
        if (examples := _Split(f"{name}/{split}", files, label_key, names)).is_labelled():
            listing[role] = examples
    if not listing:
        raise UserError(
            f"{TFDS_PREFIX}{name} has no labelled train, validation or test split, only "
            f"{some_of(info.splits)}."
        )
    return listing
