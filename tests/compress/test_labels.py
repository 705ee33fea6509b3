import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pocketrank import PocketError
from pocketrank.data.class_order import require_fitting_order
from pocketrank.data.dataset import Dataset
from pocketrank.data.labels import Classes, listed_names


def listed(labels, count):
    return Classes(count, listed_names(labels, count), are_listed=True)


def check(labelling, answers, count):
    scores = torch.eye(count)[answers]
    dataset = Dataset(len(scores), lambda picked: (scores[picked],), labelling=labelling)
    require_fitting_order(dataset, lambda batch: batch[0])


def test_labels_may_be_the_models_class_names():
    classes = Classes(2, [["POSITIVE"], ["NEGATIVE"]])
    assert classes.labelling(["negative", "Positive", "1.0"]).numbers == [1, 0, 1]
    assert classes.labelling(["1.000000e+00", "0,0"]).numbers == [1, 0]
    assert listed(["tea", "caf\u00e9"], 2).labelling(["cafe\u0301"]).numbers == [1]
    with pytest.raises(PocketError, match=r"'neg'.*--labels"):
        classes.labelling(["neg"])
    with pytest.raises(PocketError, match="'pos'"):
        classes.labelling(["negative", "pos"], may_sort=True)


@pytest.mark.parametrize(
    "content",
    [
        "dog\nsea lion\n",
        "\ufeffDog \r\nSea_Lion\r\n\r\n",
        "0 dog\n1 sea lion",
        "n00000001 dog, hound\nn00000002 seal, sea lion",
    ],
)
def test_a_file_of_labels_sets_the_order(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content.encode())
    labelling = listed(tmp_path / "labels.txt", 2).labelling(["sea lion", "dog"])
    assert (labelling.numbers, labelling.is_guessed) == ([1, 0], False)
    with pytest.raises(PocketError, match="lists 2 classes, but the model has 3"):
        listed(tmp_path / "labels.txt", 3)


@pytest.mark.parametrize("each", [1, 5])
def test_numbered_folders_for_a_model_that_sorted_them_as_text(each):
    order = sorted(map(str, range(12)))
    answers = list(range(12)) * each
    labels = [order[answer] for answer in answers]
    with pytest.raises(PocketError, match=r"gets 17% .* gets 100%\. Give --labels"):
        check(Classes(12).labelling(labels, may_sort=True), answers, 12)
    assert listed(order, 12).labelling(labels).numbers == answers


@given(st.permutations("abcde"))
@settings(max_examples=20)
def test_a_guessed_order_stands_only_if_the_model_agrees(order):
    answers = list(range(5)) * 10
    labelling = Classes(5).labelling([order[answer] for answer in answers], may_sort=True)
    assert "guessed order that --labels can set: 0='a', 1='b'" in str(labelling)
    if order == sorted(order):
        check(labelling, answers, 5)
    else:
        with pytest.raises(PocketError, match="--labels"):
            check(labelling, answers, 5)


@pytest.mark.parametrize(("count", "each"), [(2, 100), (10, 3), (500, 1), (200, 2)])
@pytest.mark.parametrize("right", [0, 0.7])
def test_a_weak_model_is_no_sign_of_a_wrong_order(count, each, right):
    labels = torch.arange(count).repeat(each)
    answers = labels.where(torch.rand(len(labels)) < right, torch.randint(count, labels.shape))
    labelling = Classes(count).labelling(list(map(str, labels.tolist())))
    assert labelling.is_guessed
    check(labelling, answers, count)
