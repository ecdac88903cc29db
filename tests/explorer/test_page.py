"""The page in a real browser."""

import io
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium or Chrome on the PATH")

LABELS = ["</script><img src=x onerror=alert(1)>", "{{ 7 * 7 }} & $x$", "long" * 30]
FRAMES = "parts agreement expectation"
RNG = np.random.default_rng(0)
PIXELS = "each => [...each.getContext('2d').getImageData(0, 0, each.width, each.height).data]"
MOVE_EVERYTHING = """() => [...document.querySelectorAll("section")].filter((section) => {
  const state = () => [
    ...[...section.querySelectorAll("svg, table")].map((each) => each.outerHTML),
    ...[...section.querySelectorAll("canvas")].map((each) => each.toDataURL()),
  ].join();
  return [...section.querySelectorAll("input")].some((input) => {
    const before = state();
    input.value = input.value === "0" ? input.max : 0;
    input.dispatchEvent(new Event("input"));
    return state() === before;
  });
}).map((section) => section.id)"""


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def show(tab, explained, tmp_path):
    """Opens the page for these arguments. It may raise no error, and fetch nothing."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: message.type != "error" or problems.append(message.text),
        "request": lambda it: it.url.endswith("/page.html") or problems.append(it.url),
    }

    def open_page(*arguments, **options):
        page = explained(*arguments, **options)
        tab.goto((tmp_path / "page.html").as_uri())
        return page

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


def drawing(tab, section):
    """[3, H, W] in 0..1"""
    canvas = tab.locator(f"#{section} .pinned canvas")
    pixels = np.reshape(canvas.evaluate(PIXELS), (-1, int(canvas.get_attribute("width")), 4))
    return pixels[..., :3].transpose(2, 0, 1) / 255


def pictures(*shape):
    """Noise whose black is 0 and whose white is 1."""
    x = RNG.random(shape, np.float32)
    x.flat[:2] = 0, 1
    return x


@pytest.mark.parametrize(
    ("name", "shape", "options", "panels"),
    [
        ("capsnet", (1, 18, 18), {"class_dim": 2}, "decoder votes motion"),
        ("capsnet", (2, 18, 20), {"class_dim": 2, "task": "regression"}, "decoder votes motion"),
        ("matrix-capsnet", (3, 21, 21), {"task": "multi-label"}, "votes tree motion"),
        ("compact-capsnet", (2, 900), {"routing": "attention"}, "votes motion"),
        ("compact-capsnet", (1, 5, 8, 9), {"routing": "self"}, "votes motion"),
        ("compact-capsnet", (5,), {}, "votes"),
        ("cnn", (5,), {"task": "regression"}, "regions"),
        ("cnn", (3, 6, 30), {"labels": [*LABELS, *"abcdefghij"]}, "regions motion"),
        ("frame-capsnet", (1, 16, 16), {}, f"{FRAMES} motion"),
        (
            "frame-capsnet",
            (3, 12, 16),
            {"groups": 3, "task": "regression"},
            f"{FRAMES} tree motion",
        ),
        ("frame-capsnet", (1, 8, 8), {"pooling": True}, "regions motion"),
        ("transforming-autoencoder", (1, 9, 9), {"levels": 2}, "generator tree motion"),
    ],
)
def test_each_model_gets_its_panels_and_every_slider_redraws(
    tab, show, untrained, name, shape, options, panels
):
    predictor = untrained(name, shape, **{"labels": LABELS} | options)
    task, y = predictor.model.config.task, np.array(LABELS)[[0, 1, 2, 0]]
    y = {"multi-label": np.eye(4, 3), "regression": RNG.random((4, 3))}.get(task, y)
    if task != "single-label":
        predictor.labels = list(range(len(predictor.labels)))
    show(predictor, data=(pictures(4, *shape), y))
    found = tab.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert found == ["answer", *panels.split(), "mistakes"]
    assert tab.evaluate(MOVE_EVERYTHING) == []
    tab.locator("#mistakes button").last.click()
    assert tab.locator("#picker button").last.get_attribute("aria-pressed") == "true"
    text = tab.inner_text("main")
    assert not {"NaN", "undefined", "null", "false"} & set(text.replace("%", " ").split())
    assert not tab.locator("img").count()
    if task == "single-label" and "labels" not in options:
        assert all(label in text for label in LABELS)
    for width in (360, 1280):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_a_file_name_stays_text(tab, show, untrained, tmp_path):
    path = tmp_path / "<img src=x onerror='alert(1)'>\x1b.npy"
    np.save(path, pictures(5))
    show(untrained("cnn", (5,)), [path])
    assert "<img src=x onerror='alert(1)'>\\x1b.npy" in tab.inner_text("#answer")


@torch.no_grad()
@pytest.mark.parametrize(("shape", "step"), [((1, 18, 20), 1), ((3, 34, 35), 2)])
def test_the_sliders_draw_what_the_decoder_draws(tab, show, untrained, shape, step):
    predictor, x = untrained("capsnet", shape, labels="abcde", class_dim=3), pictures(1, *shape)
    model = predictor.model
    model.decoder.layers[0].weight.mul_(40)
    second = show(predictor, x)["samples"][0]["order"][1]
    tab.locator("#decoder .choices button").nth(1).click()
    before = drawing(tab, "decoder")
    tab.locator("#decoder input").nth(2).press("End")
    poses = model(torch.tensor(x)).poses
    poses[0, second, 2] += 0.25
    expected = model.decoder(poses, torch.tensor([second]))[0, :, ::step, ::step].numpy()
    assert np.abs(drawing(tab, "decoder") - expected).max() < 0.008
    assert np.abs(before - expected).max() > 0.04
    tab.locator("#decoder").get_by_text("Reset").click()
    np.testing.assert_array_equal(drawing(tab, "decoder"), before)


@torch.no_grad()
def test_the_sliders_draw_what_the_autoencoder_draws(tab, show, untrained):
    predictor = untrained("transforming-autoencoder", (1, 9, 12), transform="affine", shift=3)
    model, x = predictor.model, pictures(1, 1, 9, 12)
    model.generation[0].fields.weight.mul_(10)
    model.generation[0].fields.bias.fill_(0.5)
    show(predictor, x)
    before = drawing(tab, "generator")
    for name, key in [("width", "End"), ("turn", "End"), ("y", "Home")]:
        tab.locator("#generator").get_by_label(name, exact=True).press(key)
    change = model.transformation(scale=[[1.2, 1]], rotate=20, shift=(0, -3))
    expected = model(torch.tensor(x), change).reconstruction[0].numpy()
    assert np.abs(drawing(tab, "generator") - expected).max() < 0.01
    assert np.abs(before - expected).max() > 0.05


def test_the_moved_image_is_shown_as_the_model_saw_it(tab, show, untrained):
    x = np.zeros((1, 1, 20, 20), np.float32)
    x[..., 9:11, 14:16] = 1  # Five pixels right of the centre.
    show(untrained("cnn", (1, 20, 20)), x)
    for name in ("Turn", "Right"):  # A quarter turn, then two pixels.
        tab.locator("#motion").get_by_label(name, exact=True).press("End")
    shot = np.asarray(
        Image.open(io.BytesIO(tab.locator("#motion .stage").screenshot())).convert("L")
    )
    inner = np.pad(shot[10:-10, 10:-10], 10)  # The corners are rounded.
    np.testing.assert_allclose(np.argwhere(inner > 128).mean(0) * 20 / len(shot), [5, 12], atol=0.3)


def drawn_frames(tab, selector):
    """[N, 3]: x and y in pixels of a 16x16 input, and the angle."""
    transforms = tab.eval_on_selector_all(
        selector, "all => all.map(it => it.getAttribute('transform'))"
    )
    numbers = np.array([re.findall(r"-?\d[\d.e-]*", each) for each in transforms], float)
    return numbers * [0.16, 0.16, -1] - [0.5, 0.5, 0]


def assert_same_frames(found, expected):
    np.testing.assert_allclose(found[:, :2], expected[:, :2], atol=0.03)
    np.testing.assert_allclose((found[:, 2] - expected[:, 2] + 180) % 360, 180, atol=0.1)


def test_frames_are_drawn_where_the_model_puts_them(tab, show, untrained):
    predictor, x = untrained("frame-capsnet", (1, 16, 16)), pictures(1, 1, 16, 16)
    sample = show(predictor, x)["samples"][0]
    assert_same_frames(drawn_frames(tab, "#answer .halo"), predictor.predict(x).frames)

    tab.locator("#motion").get_by_label("Turn").press("End")
    turned = predictor.predict(np.rot90(x, 1, (2, 3))).frames
    for arrow in (".halo", ".expected"):
        assert_same_frames(drawn_frames(tab, f"#motion {arrow}"), turned)

    for name, key in [("x", "End"), ("angle", "ArrowRight"), ("scale", "End")]:
        tab.locator("#expectation").get_by_label(name, exact=True).press(key)
    winner = sample["order"][0]
    frame = (sample["frames"]["guesses"][-1, winner] + [16 / 3, 0, 5, 0]) * [1, 1, 1, 2]
    expected, _ = predictor.model.expected_parts(winner, frame.tolist())
    assert_same_frames(drawn_frames(tab, "#expectation .small"), expected.numpy())
