from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.text import Text

import jetray
from jetray.geometry.analysis.dimension import Dimension
from tests.report.browser import UNSAFE_LABELS, open_page

# The jets' hard particles are right of, above and left of their centres, respectively.
_PARTICLES = [[[3, y, phi], [1, 0, 0]] for y, phi in ((0.2, 0), (0, 0.2), (-0.2, 0))]
JETS = replace(
    jetray.prepare(_PARTICLES, centre=False, rotate=False, reflect=False),
    columns={"label": np.array(UNSAFE_LABELS), "id": 2**62 + np.arange(3)},
)
POSITIONS = [[0, 0], [10, 0], [5, 10]]

# In fractions of a canvas, from its top left corner.
MAP_POINTS = [(0.04, 0.96), (0.96, 0.96), (0.5, 0.04)]
HARD_PARTICLE_POINTS = [(0.88, 0.44), (0.5, 0.06), (0.12, 0.44)]

BLUE, ORANGE, GREEN = [0, 114, 178], [213, 94, 0], [0, 158, 115]
VIRIDIS_LOW, VIRIDIS_HIGH = [68, 1, 84], [253, 231, 37]
THUMBNAIL_BACKGROUND = [243, 246, 249]
TRANSPARENT = [0, 0, 0]


def move_pointer(page, x, y):
    box = page.locator("#map-plane").bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def read_details(page):
    titles = page.locator("#map-details th").all_text_contents()
    values = page.locator("#map-details td").all_text_contents()
    return dict(zip(titles, values, strict=True))


def read_pixel(page, selector, x, y):
    script = """(canvas, [x, y]) => [...canvas.getContext("2d")
        .getImageData(x * canvas.width, y * canvas.height, 1, 1).data].slice(0, 3)"""
    return pytest.approx(page.locator(selector).evaluate(script, [x, y]), abs=3)


def read_dot_colours(page):
    return [read_pixel(page, "#map-plane", *point) for point in MAP_POINTS]


def test_save_map_page_responds_to_pointer_menu_and_zoom(tmp_path):
    colours = {"<i>mass</i>": [1, 3, np.nan]}
    jetray.save_map(tmp_path / "map.html", JETS, POSITIONS, colours=colours)
    with open_page(tmp_path / "map.html") as page:
        page.set_viewport_size({"width": 1000, "height": 1000})
        assert read_dot_colours(page) == [ORANGE, BLUE, GREEN]  # classes rank alphabetically
        for index, point in enumerate(MAP_POINTS):
            move_pointer(page, *point)
            details = read_details(page)
            assert (details["class"], details["id"]) == (UNSAFE_LABELS[index], str(2**62 + index))
            has_particle = [
                read_pixel(page, "#map-jet", *particle_point) != THUMBNAIL_BACKGROUND
                for particle_point in HARD_PARTICLE_POINTS
            ]
            assert has_particle == [i == index for i in range(3)]

        move_pointer(page, *MAP_POINTS[1])
        page.mouse.down()
        page.mouse.up()
        move_pointer(page, 0.5, 0.5)
        assert read_details(page)["<i>mass</i>"] == "3"  # the clicked jet remains selected

        page.select_option("#map-colour", label="<i>mass</i>")
        assert read_dot_colours(page)[:2] == [VIRIDIS_LOW, VIRIDIS_HIGH]
        page.get_by_role("button", name="_hidden").click()
        move_pointer(page, *MAP_POINTS[0])
        assert read_details(page)["class"] == UNSAFE_LABELS[1]  # filtered jets ignore the pointer

        page.get_by_role("button", name="_hidden").click()
        page.click("#map-zoom-in")
        assert read_dot_colours(page)[0] == TRANSPARENT
        page.click("#map-reset")
        assert read_dot_colours(page)[0] == VIRIDIS_LOW


def test_plots_render_labels_as_plain_text():
    histogram = jetray.representative_jets(JETS, [1, 2, 3], [0, 4])
    curves = dict.fromkeys(UNSAFE_LABELS, Dimension([10, 20], [3, 2], [0.1, 0.1]))
    for figure in (
        jetray.plot_histogram(JETS, histogram, UNSAFE_LABELS[1]),
        jetray.plot_map(JETS, POSITIONS, jetray.k_medoids(jetray.emds(JETS), 2)),
        jetray.plot_dimension(curves, pt=400, R=0.5),
        jetray.plot_anomalies(JETS, [np.nan, 1, 2], UNSAFE_LABELS[1]),
    ):
        assert figure._repr_png_().startswith(b"\x89PNG")  # invalid mathtext would raise
        assert set(UNSAFE_LABELS[1:]) <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize(
    "plot",
    [
        lambda ax: jetray.plot_jet(JETS[0], 0.4, UNSAFE_LABELS[1], ax=ax),
        lambda ax: jetray.plot_transport(JETS[0], JETS[1], ax=ax),
        lambda ax: jetray.plot_histogram(
            JETS, jetray.representative_jets(JETS, [1, 2, 3], [0, 4]), UNSAFE_LABELS[1], ax=ax
        ),
        lambda ax: jetray.plot_map(JETS, POSITIONS, jetray.k_medoids(JETS, 2), ax=ax),
        lambda ax: jetray.plot_map(JETS, POSITIONS, None, [1, 2, 3], UNSAFE_LABELS[1], ax=ax),
        lambda ax: jetray.plot_anomalies(JETS, [0, 1, 2], UNSAFE_LABELS[1], ax=ax),
        lambda ax: jetray.plot_dimension({"$^$": Dimension([10, 20], [3, 2], [1, 1])}, ax=ax),
    ],
)
def test_plots_draw_only_in_ax_with_round_thumbnails(plot):
    figure = Figure(figsize=(7, 2.5))
    other_ax, ax = figure.subplots(1, 2)
    expected_params = dict(matplotlib.rcParams)
    assert plot(ax) is figure
    assert dict(matplotlib.rcParams) == expected_params
    figure.set_size_inches(7, 3.5)
    figure.draw_without_rendering()  # invalid mathtext would raise
    assert figure.axes == [other_ax, ax]
    assert ax.collections
    assert not other_ax.has_data()
    for circle in ax.findobj(Circle):
        box = circle.get_window_extent()
        assert box.width == pytest.approx(box.height)
        assert ax.bbox.padded(2).count_contains(box.corners()) == 4
    with pytest.raises(jetray.JetrayError, match="one matplotlib Axes, not list"):
        plot(figure.axes)


def test_plot_transport_wraps_lines_in_phi():
    a = [[60, 0, 3.1], [40, 1, 3.0]]
    b = [[60, 0.1, -3.1], [30, 1, 2.9]]
    wrapped_delta_phi = 2 * np.pi - 6.2
    axes = jetray.plot_transport(a, b).axes[1]
    actual = sorted((end - start).tolist() for start, end in axes.collections[0].get_segments())
    assert np.array(actual) == pytest.approx(np.array([[0, -0.1], [0.1, wrapped_delta_phi]]))
    expected_emd = 60 * np.hypot(0.1, wrapped_delta_phi) + 3 + 10
    assert axes.get_title("left") == f"EMD = {expected_emd:.1f}"


def test_plots_centre_jets_by_default():
    arrays = [np.array([[5, y + 0.1, phi], [5, y - 0.1, phi]]) for y, phi in ((1, 2), (-1, 0))]
    jets = replace(jetray.prepare(arrays, centre=False, rotate=False, reflect=False), frames=None)
    for centre, expected in ((None, 0), (False, jetray.emd(*arrays))):
        axes = jetray.plot_transport(jets[:1], jets[1:], centre=centre).axes[1]
        assert float(axes.get_title("left").split()[-1]) == pytest.approx(expected, abs=0.06)
    for centre, is_round in ((None, True), (False, False)):
        figure = jetray.plot_anomalies(jets, [1, 2], centre=centre)
        assert bool(figure.findobj(Circle)) == is_round


def test_plot_jet_scales_dot_areas_by_pt():
    event = np.array([[30, -4, 3], [10, 2, -0.5], [0, 0, 0], [20, 0, 1]])
    dots = jetray.plot_jet(event).axes[1].collections[0]
    assert dots.get_offsets().data == pytest.approx(event[[0, 1, 3], 1:])
    assert dots.get_sizes() / dots.get_sizes()[1] == pytest.approx([3, 1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jetray.plot_jet(JETS), "pass one, such as jets"),
        (lambda: jetray.plot_transport([[1, np.nan, 0]], JETS[0]), "The first jet has a coord"),
        (lambda: jetray.plot_map(JETS, [[0, 0]]), "for each of 3 jets"),
        (lambda: jetray.plot_anomalies(JETS, [1]), "scores has the shape"),
        (lambda: jetray.plot_dimension(Dimension([], [], [])), "nothing to draw"),
    ],
)
def test_plots_reject_invalid_arguments(call, message):
    with pytest.raises(jetray.JetrayError, match=message):
        call()
