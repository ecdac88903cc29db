import math

import pytest
import torch

from capsnet.errors import CapsnetError
from capsnet.models import DataFacts, create_loss, create_model
from capsnet.routing import list_algorithms

PAIR = ["compact-capsnet", "cnn"]
SHAPES = [
    (1,),
    (30,),
    (3, 5),
    (12, 1000),
    (1, 1, 1),
    (1, 8, 8),
    (1, 1, 300),
    (2, 3, 130),
    (3, 224, 224),
    (200, 11, 11),
    (2, 1, 9, 9),
    (1, 20, 64, 64),
]


def outline(name, shape):
    with torch.device("meta"):
        return create_model(name, shape, 10)


def accuracy_after_training(model, x, y, steps):
    """Trains on the first half, and scores the second."""
    model.set_backend("reference")
    (x, unseen), (y, answers) = x.chunk(2), y.chunk(2)
    optimiser, loss = torch.optim.AdamW(model.parameters(), 5e-3), create_loss(model)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(model(x), x, y).backward()
        optimiser.step()
    return (model.eval()(unseen).scores.argmax(1) == answers).float().mean()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", PAIR)
def test_any_shape_trains_under_autocast_even_one_sample_at_a_time(name, shape):
    model, x = create_model(name, shape, 3, width=4), torch.randn(1, *shape)
    model.set_backend("reference")
    with torch.autocast("cpu"):
        out = model(x)
    assert out.scores.shape == (1, 3)
    create_loss(model)(out, x, torch.tensor([1])).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert math.prod(model.stem(x).shape[2:]) <= 64


@pytest.mark.parametrize("shape", [(30,), (12, 1000), (1, 28, 28), (1, 20, 64, 64)], ids=str)
def test_the_pair_differs_only_in_its_head(shape):
    capsules, cnn = (outline(name, shape) for name in PAIR)
    assert repr(capsules.stem) == repr(cnn.stem)
    assert capsules.recipe(DataFacts(samples=700)) == cnn.recipe(DataFacts(samples=700))


@pytest.mark.parametrize(
    ("shape", "stages", "maps"),
    [
        ((3, 32, 32), None, (16, 8, 8)),
        ((3, 32, 32), 3, (32, 4, 4)),
        ((3, 224, 224), 2, (16, 7, 7)),
        ((1, 4, 4), 5, (128, 1, 1)),
        ((2, 100), 3, (32, 2)),
        ((1, 8, 16, 16), 3, (32, 2, 2, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", PAIR)
def test_each_stage_pools_and_doubles_the_channels(name, shape, stages, maps):
    model = create_model(name, shape, 3, width=4, stages=stages)
    assert model.stem(torch.randn(2, *shape)).shape == (2, *maps)


@pytest.mark.parametrize(
    ("late", "sides"), [(False, [36, 18, 18, 9, 9, 5, 5]), (True, [36, 36, 18, 18, 9, 9, 5])]
)
@pytest.mark.parametrize("name", PAIR)
def test_late_pooling_lets_each_stage_begin_on_the_finer_grid(name, late, sides):
    model = create_model(name, (1, 36, 36), 3, width=4, stages=3, late_pooling=late)
    x, seen = torch.randn(2, 1, 36, 36), []
    for block in model.stem.blocks:
        seen.append(x.shape[-1])
        x = block(x)
    assert seen == sides and x.shape == (2, 32, 5, 5)


@pytest.mark.parametrize(("shape", "stages"), [((1, 8, 8), 1), ((1, 8, 8), 10**9), ((30,), 2)])
def test_stages_that_cannot_be_built_are_refused(shape, stages):
    with pytest.raises(CapsnetError, match="stages"):
        create_model("cnn", shape, 3, stages=stages)


def test_recipes_follow_the_size_of_the_data():
    def recipe(shape, samples):
        return outline("cnn", shape).recipe(DataFacts(samples=samples))

    few, many = recipe((1, 28, 28), 500), recipe((1, 28, 28), 50_000)
    assert few.epochs > many.epochs and few.batch_size < many.batch_size
    assert recipe((3, 224, 224), 50_000).batch_size == 16
    assert recipe((1, 128, 128, 128), 50_000).batch_size == 4


@pytest.mark.parametrize("name", PAIR)
def test_the_place_of_a_peak_in_a_signal_can_be_learned(name):
    y = torch.arange(96) % 6
    peaks = (torch.arange(1000) - 244 - 96 * y[:, None, None]).abs() < 20
    x = peaks + 0.05 * torch.randn(96, 1, 1000)
    assert accuracy_after_training(create_model(name, (1, 1000), 6, width=8), x, y, 60) > 0.9


@pytest.mark.parametrize("routing", list_algorithms())
def test_every_routing_algorithm_learns(routing):
    y = torch.arange(80) % 4
    x = torch.randn(4, 16)[y] + 0.3 * torch.randn(80, 16)
    model = create_model("compact-capsnet", (16,), 4, width=8, routing=routing)
    assert accuracy_after_training(model, x, y, 40) > 0.9


@pytest.mark.parametrize("classes", [2, 5])
def test_logits_rank_the_classes_as_the_lengths_do(classes):
    out = create_model("compact-capsnet", (16,), classes)(torch.randn(20, 16))
    assert torch.equal(out.logits.argsort(1), out.scores.argsort(1))


@pytest.mark.parametrize("option", ["width", "primary_types", "class_dim", "regions"])
def test_a_size_of_zero_is_refused(option):
    with pytest.raises(CapsnetError, match="from 1 up, got 0"):
        create_model("compact-capsnet", (1, 8, 8), 2, **{option: 0})
