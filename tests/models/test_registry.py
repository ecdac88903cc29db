"""What every classifier in the registry must do."""

import pytest
import torch

from capsnet.errors import CapsnetError
from capsnet.models import DataFacts, create_loss, create_model, list_classifiers

SHAPE = (2, 19, 22)
TARGETS = {
    "single-label": torch.tensor([0, 2, 1, 2]),
    "multi-label": torch.tensor([[1.0, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]]),
    "regression": torch.linspace(-2, 2, 12).view(4, 3),
}

pytestmark = pytest.mark.parametrize("name", list_classifiers())


def small_model(name, task="single-label"):
    model = create_model(name, SHAPE, 3, task=task)
    model.set_backend("reference")
    return model


@pytest.mark.parametrize("task", TARGETS)
def test_gradients_reach_every_parameter(name, task):
    model, x, y = small_model(name, task), torch.rand(4, *SHAPE), TARGETS[task]
    out = model(x, y)
    assert out.scores.shape == out.logits.shape == (4, 3)
    create_loss(model)(out, x, y).backward()
    for label, parameter in model.named_parameters():
        # Regression reads poses alone, so what only sets the last activations gets no gradient.
        if parameter.grad is None and task == "regression" and "routing" in label:
            continue
        assert parameter.grad.isfinite().all(), label
        assert parameter.grad.any(), label


def test_a_sample_scores_the_same_alone_and_whatever_its_label(name):
    model, x = small_model(name), torch.rand(4, *SHAPE)
    with torch.no_grad():
        assert model(x[:1]).scores.shape == (1, 3)
        scores = model.eval()(x).scores
        assert not torch.equal(scores[0], scores[1])
        assert torch.equal(model(x, TARGETS["single-label"]).scores, scores)
        torch.testing.assert_close(model(x[2:3]).scores, scores[2:3], rtol=1e-3, atol=1e-6)


def test_it_is_built_and_planned_without_weights(name):
    with torch.device("meta"):
        model = create_model(name, SHAPE, 3)
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    grouped = [id(each) for group, _ in model.parameter_groups() for each in group]
    assert sorted(grouped) == sorted(map(id, model.parameters()))
    for samples in (2, 500, 10**7):
        recipe = model.recipe(DataFacts(samples=samples))
        assert recipe.epochs >= 1 and recipe.batch_size >= 2 and recipe.learning_rate > 0
        assert not recipe.augmentation.mirror
    with pytest.raises(CapsnetError, match=r"\[B, 2, 19, 22\], got \[4, 2, 22, 19\]"):
        model(torch.rand(4, 2, 22, 19))
