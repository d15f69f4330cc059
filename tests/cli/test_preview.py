"""Tests of `pointmix preview`: the HTML page, the PNG image and the selection of clouds."""

import re
import shutil

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from playwright.sync_api import expect, sync_playwright

from pointmix import LaserMix, Mix3D, Mixer, Normalize, PatchMix, PointMixup
from pointmix_cli.partners import select_preview_rows
from pointmix_cli.preview import build_sheet, build_sheet_from_dataset, validate_preview_path
from pointmix_proto.errors import InvalidInput
from pointmix_runtime.datasets import read_dataset
from pointmix_runtime.shapes import generate_shapes
from tests.cli.scene_files import write_semantic_kitti
from tests.support import require_dependency, run_cli

CLASS_NAMES = [
    "</script><script>document.title='ran'</script>",
    "<img src=x> $\\frac$ ${a} &amp; 椅子",
]
RECIPES = ["PatchMix(prob=1)", "MixSwap(prob=1)", 'PatchMix(prob=1, output="patches"), Rotate()']
COUNT_DRAWN_PIXELS_JS = """canvases => canvases.map(canvas =>
    canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .filter((value, index) => index % 4 == 3 && value).length
)"""


@pytest.fixture(scope="module")
def preview_directory(tmp_path_factory, server_address):
    """Previews, mixed on the server, of clouds at map coordinates whose names contain markup."""
    directory = tmp_path_factory.mktemp("preview")
    points, labels = generate_shapes(24 * 4, 400)
    points = points[labels < 2] + np.array([665e3, 5648e3, 0])
    labels = labels[labels < 2]
    ids = [f"<i>{row}</i>.ply" for row in range(8)]
    np.savez(directory / "data.npz", points=points, labels=labels, class_names=CLASS_NAMES, ids=ids)
    recipe_options = [f"--recipe={recipe}" for recipe in RECIPES]
    run_cli(
        "preview",
        "data.npz",
        "--count",
        4,
        *recipe_options,
        "--address",
        server_address,
        cwd=directory,
    )
    return directory


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    require_dependency(chromium, "chromium on PATH")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield browser.new_page(offline=True)
        browser.close()


def test_page_renders_rotates_and_escapes_names(preview_directory, page):
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page_url = (preview_directory / "pointmix-preview.html").as_uri()
    page.goto(page_url)

    def capture_canvas(canvas):
        page.evaluate("new Promise(requestAnimationFrame)")
        return canvas.evaluate("canvas => canvas.toDataURL()")

    canvases = page.locator("main canvas")
    first_canvas, last_canvas = canvases.first, canvases.last
    initial_image = capture_canvas(last_canvas)
    assert canvases.count() == 4 * 6
    assert min(canvases.evaluate_all(COUNT_DRAWN_PIXELS_JS)) > 500
    titles = ["sources", "patch scores", "divisions", *RECIPES]
    expect(page.locator("main h2")).to_contain_text(titles)
    captions = page.locator("figcaption").all_text_contents()
    assert re.fullmatch(re.escape(CLASS_NAMES[0]) + r"\n<i>\d</i>\.ply", captions[0])
    assert captions[3].startswith(CLASS_NAMES[1])
    for caption in captions[12:]:
        assert sum(float(line[:4]) for line in caption.split("\n")) == pytest.approx(1, abs=0.011)
    assert page.title() == "pointmix preview"
    assert page.locator("img, i").count() == 0

    first_canvas.drag_to(
        first_canvas, source_position={"x": 20, "y": 20}, target_position={"x": 90, "y": 40}
    )
    assert capture_canvas(last_canvas) != initial_image
    page.get_by_text("Reset view").click()
    assert capture_canvas(last_canvas) == initial_image
    first_canvas.press("ArrowLeft")
    assert capture_canvas(last_canvas) != initial_image
    first_canvas.dblclick()
    enlarged_canvas = page.locator("dialog canvas")
    initial_image = capture_canvas(enlarged_canvas)
    enlarged_pixel_counts = enlarged_canvas.evaluate_all(COUNT_DRAWN_PIXELS_JS)
    assert enlarged_pixel_counts > first_canvas.evaluate_all(COUNT_DRAWN_PIXELS_JS)
    enlarged_canvas.dispatch_event("wheel", {"deltaY": -100})
    assert capture_canvas(enlarged_canvas) != initial_image
    assert (errors, requests) == ([], [page_url])


@pytest.mark.slow
def test_scene_page_has_legend_and_fills_its_panels(tmp_path, page):
    write_semantic_kitti(tmp_path / "data")
    run_cli("preview", "data", "--recipe", "LaserMix()", cwd=tmp_path)
    page.goto((tmp_path / "pointmix-preview.html").as_uri())
    page.evaluate("new Promise(requestAnimationFrame)")
    entries = page.locator("#legend span")
    expect(entries).to_have_text(["0 (ignored)", "10", "30", "40", "255"])
    expect(entries.first).to_have_css("border-left-color", "rgb(191, 191, 191)")
    pixel_counts = page.locator("main canvas").evaluate_all(COUNT_DRAWN_PIXELS_JS)
    assert len(pixel_counts) == 2 * 3
    assert min(pixel_counts) > 5000
    image = imread(tmp_path / "pointmix-preview.png")[..., :3]
    assert (np.ptp(image[-40:], axis=2) > 0.2).any(), "the legend is missing"


def build_scene_preview(path, recipe, **options):
    return build_sheet_from_dataset(
        read_dataset(path),
        {"mixed": recipe},
        lambda steps, _: Mixer(steps),
        None,
        0,
        "z",
        **options,
    )


def test_scene_colors_depend_only_on_labels(tmp_path):
    scans, labels, _ = write_semantic_kitti(tmp_path)
    sheet = build_scene_preview(tmp_path, (Mix3D(prob=1),))
    colors_by_text = {text: tuple(rgb) for text, rgb in sheet.label_legend.entries}
    assert len(set(colors_by_text.values())) == 5
    assert len(set(colors_by_text["0 (ignored)"])) == 1
    sources, results = (row.panels for row in sheet.rows)
    for panel, scan, scan_labels in zip(sources, scans, labels, strict=True):
        expected = [colors_by_text[str(label or "0 (ignored)")] for label in scan_labels]
        assert_array_equal(
            panel.colors[panel.xyz[:, 2].argsort()], np.array(expected)[scan[:, 2].argsort()]
        )
    assert {*map(tuple, results[0].colors)} == {*colors_by_text.values()}

    np.savez(tmp_path / "b.npz", points=scans[0], seg=np.where(labels[0] == 30, 30, 255))
    entries = build_scene_preview(tmp_path / "b.npz", ()).label_legend.entries
    assert {text: tuple(rgb) for text, rgb in entries} == {
        "30": colors_by_text["30"],
        "255 (ignored)": colors_by_text["0 (ignored)"],
    }
    sheet = build_scene_preview(tmp_path / "b.npz", (Mix3D(prob=1),), color="source")
    assert sheet.label_legend is None
    assert len({*map(tuple, sheet.rows[1].panels[0].colors)}) == 2


def test_unlabeled_scan_with_distant_points_fills_the_view(tmp_path):
    scan = np.random.default_rng(0).normal(size=(2000, 3)) * (10, 10, 1)
    scan[:5] *= 1000
    np.save(tmp_path / "a.npy", scan)
    sheet = build_scene_preview(tmp_path / "a.npy", (LaserMix(),))
    assert len(sheet.rows[0].panels[0].xyz) == len(scan)
    for panel in (panel for row in sheet.rows for panel in row.panels):
        assert 0.5 < np.quantile(np.abs(panel.xyz[:, :2]).max(1), 0.9) < 1
    with pytest.raises(InvalidInput, match="--color label needs"):
        build_scene_preview(tmp_path / "a.npy", (LaserMix(),), color="label")


def test_normalized_objects_at_map_coordinates_fill_their_panels():
    points = generate_shapes(2, 100)[0] + np.array([665e3, 5648e3, 0])
    with Mixer(Normalize(), num_classes=2) as mixer:
        results = {"normalized": mixer(points, [0, 1], key=0)}
        sheet = build_sheet(points, [["a"], ["b"]], ["a", "b"], mixer.analyze(points), results)
    assert all(np.linalg.norm(p.xyz.std(0)) > 0.3 for row in sheet.rows for p in row.panels)


def test_png_has_color_in_every_panel(preview_directory):
    image = imread(preview_directory / "pointmix-preview.png")[..., :3]
    is_colored = np.ptp(image, axis=2)[:, 70:] > 0.2
    for image_row in np.array_split(is_colored, 6):
        assert all(cell.mean() > 0.01 for cell in np.array_split(image_row, 4, axis=1))


def test_only_existing_preview_may_be_replaced(preview_directory):
    for name in ("pointmix-preview.png", "pointmix-preview.html"):
        validate_preview_path(preview_directory / name)
    (preview_directory / "index.html").write_text("mine")
    with pytest.raises(InvalidInput, match="is not a pointmix preview"):
        validate_preview_path(preview_directory / "index.html")


def test_selection_has_several_clouds_of_several_classes():
    labels = np.repeat(np.arange(40), [1] * 20 + [50] * 20)
    for cloud_count, expected_class_sizes in ((9, [3, 3, 3]), (4, [2, 2])):
        indices = select_preview_rows(labels, cloud_count, np.random.default_rng(0))
        assert len(set(indices)) == cloud_count
        assert np.unique(labels[indices], return_counts=True)[1].tolist() == expected_class_sizes


def test_single_large_cloud_is_subsampled_upright_and_mixed(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((9000, 3)) * (1, 9, 2) + 5e6)
    sheet = build_sheet_from_dataset(
        read_dataset(tmp_path / "a.npy"),
        {"patches": (PatchMix(prob=1),), "blend": (PointMixup(prob=1),)},
        lambda recipe, dataset: Mixer(recipe, num_classes=1),
        cloud_count=9,
        seed=0,
        up_axis="y",
    )
    sources, _, _, patches, blend = (row.panels for row in sheet.rows)
    assert [panel.caption_lines for panel in sources] == [["a.npy"], ["a.npy", "a.npy, rotated"]]
    assert sources[0].xyz.shape == (4096, 3)
    assert np.ptp(sources[0].xyz, axis=0)[2] > 1.8
    base_color, partner_color = (tuple(panel.colors[0]) for panel in sources)
    assert set(map(tuple, patches[0].colors)) == {base_color, partner_color}
    assert tuple(blend[0].colors[0]) not in (base_color, partner_color)


@pytest.mark.parametrize("value", [0, -999])
def test_distant_padding_does_not_shrink_a_panel(value):
    points = generate_shapes(2, 100)[0] + 50
    points = np.pad(points, [(0, 0), (0, 40), (0, 0)], constant_values=value)
    with Mixer(PatchMix(prob=1), num_classes=2) as mixer:
        results = {"mixed": mixer(points, [0, 1], key=0)}
        sheet = build_sheet(points, [["a"], ["b"]], ["a", "b"], mixer.analyze(points), results)
    for panel in (panel for row in sheet.rows for panel in row.panels):
        assert np.linalg.norm(panel.xyz.std(0)) > 0.3
        assert len(np.unique(panel.xyz, axis=0)) > 70
