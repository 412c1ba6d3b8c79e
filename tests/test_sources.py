import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from helpers import picture, save

import keras_effnet as ke
from keras_effnet.data.sources import class_names_of, list_data, number_labels


def tree(folder, *names):
    for name in names:
        save(picture(size=(8, 8)), folder / name, format="PNG")
    return folder


def labels(data):
    return {split: [e.label for e in examples] for split, examples in list_data(data).items()}


def test_litter_is_never_a_class_or_an_image(tmp_path):
    tree(tmp_path, "a, b/1.JPG", "a, b/deep/er/no-suffix", "猫/1.png", "猫/._1.png", "猫/Thumbs.db")
    tree(tmp_path, "__MACOSX/猫/1.png", ".cache/1.png", "猫/.thumbnails/1.png", "cover.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "readme.txt").write_text("not a picture")
    (tmp_path / "猫" / "loop").symlink_to(tmp_path)
    assert labels(tmp_path) == {"train": ["a, b", "a, b", "猫"]}


@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
@pytest.mark.parametrize("wrapper", ["", "archive/"])
def test_split_folders_go_by_many_names(name, wrapper, tmp_path):
    accented = unicodedata.normalize("NFD", "é")
    paths = ["Train/a/1.png", "Train/é/1.png", f"{name}/{accented}/1.png", "test/unlabelled.png"]
    tree(tmp_path, *(wrapper + path for path in paths))
    assert labels(tmp_path) == {"train": ["a", "é"], "val": ["é"]}


def test_a_class_may_be_called_train(tmp_path):
    tree(tmp_path, "train/1.png", "train/steam/1.png", "bus/1.png")
    assert labels(tmp_path) == {"train": ["bus", "train", "train"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["1.png"], "no class folders"),
        (["cat/1.png", "cat/2.png"], "only one: 'cat'"),
        (["train/1.png", "test/1.png"], "no class folders"),
        (["test/a/1.png", "test/b/1.png"], "no train split"),
        (["train/a/1.png", "train/b/1.png", "val/zebra/1.png"], "'zebra'"),
        *(
            ([f"{top}{x}/{time}/1.png" for x in names for time in ("day", "night")], "Cannot tell")
            for top, names in [
                ("", ["bus", "car", "train"]),
                ("vehicles/", ["bus", "train"]),
                ("", ["bus", "car", "test", "train"]),
                ("", ["dev", "live", "test"]),
            ]
        ),
    ],
)
def test_data_that_cannot_be_trained_on_is_explained(names, message, tmp_path):
    (data := tmp_path / "data").mkdir()
    with pytest.raises(ke.UserError, match=message):
        ke.train(tree(data, *names), tmp_path / "run", weights=None)


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nimg/1.png,"a, b"\nimg/2.png,7\n',
        "\ufeffPath ; Label\r\nimg\\1.png;a, b\r\n;\r\n\r\nimg\\2.png; 7 \r\n",
        "sep=;\nMy photos;;\n;label;path\n0;a, b;img/1.png\n1;7;./img/2.png",
        "path\tlabel\rimg/1.png\ta, b\rimg/2.png\t7\r",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(text, tmp_path):
    (table := tmp_path / "labels.csv").write_bytes(text.encode())
    found = [(e.source, e.label) for e in list_data(table)["train"]]
    assert found == [(tmp_path / "img/1.png", "a, b"), (tmp_path / "img/2.png", "7")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,class\n1.png,a", "columns path and label"),
        (b"path,label\n1.png,a\n2.png,", "line 3: the label is missing"),
        (b"path,label\n1.png,a, b", "line 2: more cells"),
        (b'path,label\n1.png,"a\n2.png,b', "well-formed"),
        (b"path,label\n1.png,caf\xe9", "CSV UTF-8"),
        (b"path,label\n", "no images"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(content, message, tmp_path):
    (table := tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(ke.UserError, match=message):
        list_data(table)


def test_a_whole_number_is_an_index_unless_it_is_a_name(tmp_path):
    (table := tmp_path / "labels.csv").write_text("path,label\na,10\nb,2\nc,1")
    examples = list_data(table)["train"]
    assert class_names_of(examples) == ("1", "2", "10")
    assert list(number_labels(examples, ["10", "x", "y"], "", by_index=True)) == [0, 2, 1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["x", "y", "z"], [1, 2]), (["1.0", "2.0"], [0, 1]), (["01", "02", "03"], [0, 1])],
)
def test_numbers_that_a_spreadsheet_respelled_keep_their_class(names, expected, tmp_path):
    (table := tmp_path / "labels.csv").write_text("path;label\na;1\nb;2,0")
    assert list(number_labels(list_data(table)["train"], names, "", by_index=True)) == expected


def test_check_names_classes_that_differ_only_in_spelling(tmp_path):
    tree(tmp_path, "1.png")
    (table := tmp_path / "labels.csv").write_text("path,label\n1.png,cat\n1.png,Cat.\n1.png,dog")
    assert ke.check(table)["warnings"][0].endswith("'Cat.', 'cat'.")


def test_a_stray_folder_beside_the_splits_is_left_out(tmp_path):
    tree(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/1.png", "to-sort/new/1.png")
    assert labels(tmp_path) == {"train": ["a", "b"], "test": ["a"]}


IMAGES = np.full((3, 8, 8, 3), 99, "uint8")


@pytest.mark.parametrize(
    "given",
    [
        [[1, 0, 0], [0, 1, 1], [0, 0, 1]],
        np.array([[1, 0, 0], [0, 0, 0], [0, 0, 1]], bool),
        [[1, 0], [0.5, 0.5], [0, 1]],
        [[1, 0], [np.nan, 1], [0, 1]],
        [[0], [1, 2], [2]],
        np.array([0, np.nan, 1], "float32"),
        [0, np.inf, 1],
        ["a", float("nan"), "b"],
        ["a", None, "b"],
        np.array(["a", np.nan, "b"]),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        ["a", " ", "b"],
    ],
)
def test_an_array_label_that_is_not_one_class_is_refused_by_row(given):
    with pytest.raises(ke.UserError, match="row 1 is"):
        list_data((IMAGES, given))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.eye(3)[[2, 0, 1]], ["2", "0", "1"]),
        (np.array([[2.0], [0], [1]]), ["2", "0", "1"]),
        ([tf.constant(2), tf.constant(0), tf.constant(1)], ["2", "0", "1"]),
        (tf.constant(["猫", "nan", "b"]), ["猫", "nan", "b"]),
        (np.array([True, False, True]), ["True", "False", "True"]),
    ],
)
def test_array_labels_come_in_many_forms(given, expected):
    assert labels((IMAGES, given)) == {"train": expected}
