"""Lists the pictures in folders."""

import os
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_effnet.data.decoding import header_size
from keras_effnet.data.example import Example, Listing
from keras_effnet.data.storage import is_storage_fault, with_retries
from keras_effnet.errors import UserError
from keras_effnet.files import readable
from keras_effnet.progress import note

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What `predict` calls the pictures that it draws, which are never data.
OVERLAY_SUFFIX = ".gradcam.jpg"
_LITTER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin"),
    *("lost+found", "system volume information"),
}
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".jp2"),
}


def clean_name(name: str) -> str:
    """A class name in one spelling: macOS decomposes accents, and a name is one line."""
    text = name.encode("utf-8", "backslashreplace").decode()
    return unicodedata.normalize("NFC", " ".join(text.splitlines()).strip())


class _Entry(NamedTuple):
    """`kind` is "folder", "file", "broken link" or "other"."""

    path: Path
    kind: str


def _kind(entry: os.DirEntry[str]) -> str:
    if not entry.is_symlink():
        return "folder" if entry.is_dir() else "file" if entry.is_file() else "other"
    try:
        mode = entry.stat().st_mode
    except OSError as error:
        if is_storage_fault(error):
            raise
        return "broken link"
    return {stat.S_IFDIR: "folder", stat.S_IFREG: "file"}.get(stat.S_IFMT(mode), "other")


def _is_litter(name: str) -> bool:
    return name[0] == "." or name.lower() in _LITTER or name.lower().endswith(OVERLAY_SUFFIX)


def _entries(folder: Path) -> list[_Entry]:
    def scan() -> list[_Entry]:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not _is_litter(entry.name)]
        kept.sort(key=lambda entry: os.fsencode(entry.name))  # alike under every locale
        return [_Entry(folder / entry.name, _kind(entry)) for entry in kept]

    return with_retries(folder, scan)


def _is_picture(entry: _Entry) -> bool:
    """A picture's suffix counts even on a broken file, which is then named as bad."""
    if entry.path.suffix.lower() in _SUFFIXES:
        return entry.kind in ("file", "broken link")
    return entry.kind == "file" and header_size(entry.path) is not None


def pictures_under(folder: Path, _parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every picture at any depth, in name order, through links but not round their loops."""
    real = folder.resolve()
    if real in _parents:
        return
    for entry in _entries(folder):
        if entry.kind == "folder":
            yield from pictures_under(entry.path, (*_parents, real))
        elif _is_picture(entry):
            yield entry.path


def _contents(folder: Path) -> tuple[list[Path], int]:
    """The subfolders that hold pictures, and the number of pictures lying beside them."""
    entries = _entries(folder)
    folders = [entry.path for entry in entries if entry.kind == "folder"]
    filled = [path for path in folders if next(pictures_under(path), None)]
    return filled, sum(map(_is_picture, entries))


def _class_folders(folder: Path) -> list[Example]:
    classes, loose = _contents(folder)
    if loose and classes:
        note(f"Left out {loose} pictures in {folder} that are in no class folder.")
    return [
        Example(str(path), path, label)
        for subfolder in classes
        for label in [clean_name(readable(subfolder.name))]
        for path in pictures_under(subfolder, (folder.resolve(),))
    ]


def _split_folders(folders: list[Path]) -> Listing:
    """The listing if `folders` are splits; empty if they are classes, such as train and bus."""
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    others = [folder for folder in folders if folder not in named]
    with_classes = [folder for folder in named if _contents(folder)[0]]
    if not with_classes or (others and len(named) == 1 and _contents(named[0])[1]):
        if len(named) > 1 and not others:
            raise UserError(
                f"{named[0]} has pictures but no class folders. Put each class in a folder of "
                "its own, or give a CSV with the columns path and label."
            )
        return {}
    alike = [folder for folder in others if _contents(folder)[0]]
    has_train = any(SPLIT_NAMES[folder.name.lower()] == "train" for folder in named)
    if others and (len(named) == 1 or not has_train or len(alike) >= len(named)):
        raise UserError(
            f"Cannot tell whether {with_classes[0]} is a split or a class like "
            f"{(alike or others)[0].name!r}. If it is a class, rename it. If it is a split, give "
            "that folder as the data, or move the folders that are no splits away."
        )
    listing: dict[str, list[Example]] = {}
    for folder in with_classes:
        listing.setdefault(SPLIT_NAMES[folder.name.lower()], []).extend(_class_folders(folder))
    for folder in folders:
        if folder not in with_classes:
            note(f"Left out {folder}: it is not a train, val or test folder of class folders.")
    return listing


def list_folder(folder: Path, needs_labels: bool) -> Listing:
    """A folder of class folders, or a folder of splits that each hold class folders."""
    folders, loose = _contents(folder)
    if loose and not folders and not needs_labels:
        return {"train": [Example(str(path), path) for path in pictures_under(folder)]}
    if not folders:
        found = f"{loose} pictures but no class folders" if loose else "no images"
        raise UserError(
            f"{folder} has {found}. Give a folder with one folder of pictures for each class, "
            "or a CSV with the columns path and label."
        )
    # An archive often unpacks into one more folder.
    if len(folders) == 1 and not loose and folders[0].name.lower() not in SPLIT_NAMES:
        inner, inner_loose = _contents(folders[0])
        if len(inner) > 1 and not inner_loose and (listing := _split_folders(inner)):
            return listing
    return _split_folders(folders) or {"train": _class_folders(folder)}
