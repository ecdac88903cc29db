import numpy as np
import pytest
import torch

from capsnet import CapsnetError
from capsnet.data import load_dataset, read_batches
from capsnet.options.data import DataOptions

CLEAN = """path,label,group,split
img/0.png,007,p1,train
img/1.png,NA,p1,train
img/2.png,é,p2,train
img/3.png,NA,p3,val
img/4.png,007,p4,test
"""


@pytest.fixture
def load(tmp_path, save_images):
    save_images([f"img/{number}.png" for number in range(5)])

    def load(content, **options):
        (tmp_path / "m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(tmp_path / "m.csv", DataOptions(**options))

    return load


def table(header, *cells, separator=","):
    rows = [f"img/{number}.png{separator}{cell}" for number, cell in enumerate(cells)]
    return "\n".join([f"path{separator}{header}", *rows])


def test_a_clean_manifest(load, tmp_path):
    dataset = load(CLEAN)
    assert [dataset.labels[index] for index in dataset.y] == ["007", "NA", "é", "NA", "007"]
    assert dataset.groups.tolist() == [0, 0, 1, 2, 3]
    assert dataset.given_split.tolist() == ["train", "train", "train", "val", "test"]
    (tmp_path / "unlabelled.csv").write_text("File\nimg/3.png\nimg/1.png")
    names, x, _ = next(read_batches(dataset.decoding, [tmp_path / "unlabelled.csv"], 8))
    assert names == ["img/3.png", "img/1.png"] and torch.equal(x, dataset.batch([3, 1]))


VARIATIONS = {
    "header": lambda text: text.replace("path,label,group", "File Name,LABEL,Patient_ID"),
    "split words": lambda text: text.replace(",val", ",Validation").replace("train", "TRAIN"),
    "group case": lambda text: text.replace("p1", "P1", 1),
    "backslashes": lambda text: text.replace("/", "\\"),
    "empty column": lambda text: text.replace("\n", ",\n"),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: "Study 4\n\n" + text,
    "spaces": lambda text: text.replace(",", " , "),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
}


def test_variations_alone_and_together_change_nothing(load, rng):
    clean = load(CLEAN)
    mixtures = [[name for name in VARIATIONS if rng.random() < 0.5] for _ in range(30)]
    for names in [[name] for name in VARIATIONS] + mixtures:
        text = CLEAN
        for name in names:
            text = VARIATIONS[name](text)
        dataset = load(text)
        assert (dataset.fingerprint(), dataset.ids) == (clean.fingerprint(), clean.ids), names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.png", "9.png"), "no file 'img/9.png' for line 5"),
        (CLEAN.replace("é", ""), "label on line 4"),
        (CLEAN.replace("p2", ""), "'group' on line 4"),
        (CLEAN.replace("val", "later"), "line 5.*'later'"),
        (CLEAN.replace("p4", "p2"), r"'img/2.png' \(train\) and 'img/4.png' \(test\)"),
        (CLEAN.replace("4.png,007", "4.png,new"), "'img/4.png' has the label 'new'"),
        (CLEAN.replace("é", "a,b"), "4 cells on line 4"),
        (CLEAN.replace("é", '"a'), "quote on line 4"),
        (CLEAN.replace("é", "na"), "'NA' and 'na'"),
        (CLEAN.replace("1.png", "0.png"), "line 2 and another on line 3"),
        (CLEAN.replace("group", "Label"), "columns 'label', 'Label'"),
        (CLEAN.partition("\n")[2], "Expected a header"),
        (CLEAN.partition("\n")[0], "got none"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (table("a,b", "1,0", "0,?"), r"'b' has '\?' on line 3"),
        (table("age,id", "1.5,1", "2.5,2"), "--target"),
        (table("label", "1.5", "2.5", "NA", "3.1"), "number on line 4"),
        (table("label", "1", "2", "1", "NaN"), "'NaN' on line 5"),
        (table("label", "1", "2", "1.0"), "look like one class"),
        (table("label", "cat|dog", "dog", "Cat"), "'cat' and 'Cat' .line 4.*--task multi-label"),
        (table("label,group,patient", "a,1,x", "b,1,y", "a,2,x"), "second group on line 4"),
        (table("label", "a|b", "b", "a;b"), "'a;b' on line 4"),
        (table("label", "a;b", "c"), "--task multi-label"),
        (table("label", "a", "b", '"a, b"'), "--task multi-label"),
        (table("label", '"1,5"', '"2,5"'), "--task regression"),
        (table("label", "1,250", "2,500", separator=";"), "decimals or thousands"),
    ],
)
def test_faults_name_their_cause(load, content, message):
    with pytest.raises(CapsnetError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table("label", "a|b", "b", ""), {}),
        (table("label", "b; a", "b", ""), {}),
        (table("label", "\"['a', 'b']\"", "['b']", "[]"), {}),
        (table("label", '"a, b"', "b", ""), {"task": "multi-label"}),
        (table("a,b", "1,1", "0,1.0E+00", "0,0"), {}),
        (table("a,b,age", "TRUE,yes,3", "FALSE,1.0,4", "0,No,5"), {"target": "a, B"}),
    ],
)
def test_multi_label(load, content, options):
    dataset = load(content, **options)
    assert (dataset.task, dataset.labels) == ("multi-label", ["a", "b"])
    assert dataset.y.tolist() == [[1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table("mass", "1.5", "-2", "3e2"), {}),
        (table("mass", "1,5", "\N{MINUS SIGN}2", "300", separator=";"), {}),
        (table("mass", '"1,5"', "-2", "300"), {"task": "regression"}),
        (table("label,mass", "a,1.5", "b,-2", "a,300"), {"target": "mass"}),
    ],
)
def test_regression(load, content, options):
    dataset = load(content, **options)
    assert (dataset.task, dataset.labels) == ("regression", ["mass"])
    assert np.array_equal(dataset.y, [[1.5], [-2], [300]])


def test_numbered_classes_and_a_chosen_group(load):
    content = table("label,site", "10,x", "2,x", "7,y")
    assert "not used: 'site'" in load(content).describe()
    dataset = load(content, group="Site")
    assert dataset.labels == ["2", "7", "10"] and dataset.groups.tolist() == [0, 0, 1]


def test_a_second_group_column_is_fine_if_it_stays_whole_or_one_is_chosen(load):
    nested = table("label,group,patient", "a,1,x", "b,1,y", "a,2,z")
    assert load(nested).groups.tolist() == [0, 0, 1]
    crossed = table("label,group,patient", "a,1,x", "b,1,y", "a,2,x")
    assert load(crossed, group="patient").groups.tolist() == [0, 1, 0]


def test_accents_in_paths_match_in_either_unicode_form(load, save_images):
    pixels = save_images(["\u00e9.png", "u\u0308.png"])
    assert np.array_equal(load("path,label\ne\u0301.png,a\n\u00fc.png,b").x[:, 0], pixels)
