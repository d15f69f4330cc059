"""One builder for each class of synthetic object. It yields the surfaces of the object's parts.

Objects have z up, face −y, and have random dimensions and parts. Changing the order of the random
draws changes the clouds that a seed generates.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pointmix_proto.arrays import Array

from .surfaces import make_box, make_cylinder, make_ellipsoid, mirror_part, revolve_profile

type Parts = Iterator[Array]
type ShapeBuilder = Callable[[np.random.Generator], Parts]

# A class's label is its index in registration order.
SHAPE_BUILDERS: dict[str, ShapeBuilder] = {}


def _register_class(class_name: str) -> Callable[[ShapeBuilder], ShapeBuilder]:
    def register_builder(builder: ShapeBuilder) -> ShapeBuilder:
        SHAPE_BUILDERS[class_name] = builder
        return builder

    return register_builder


def _make_legs(rng: np.random.Generator, width: float, depth: float, height: float) -> Parts:
    """Yield four legs, two side panels or one pedestal, to support a surface at `height`."""
    style = rng.uniform(0, 1)
    radius = rng.uniform(0.015, 0.045)
    splay = rng.uniform(1, 1.15)
    if style < 0.7:
        for y in (-0.43 * depth, 0.43 * depth):
            yield from mirror_part(
                make_cylinder(
                    (0.43 * width * splay, y * splay, 0), (0.43 * width, y, height), radius
                )
            )
    elif style < 0.85:
        yield from mirror_part(
            make_box((0.45 * width, 0, height / 2), (radius, 0.9 * depth, height))
        )
    else:
        yield revolve_profile(
            [0.4 * min(width, depth), radius, radius], [0, rng.uniform(0.02, 0.1), height]
        )


def _make_seat(rng: np.random.Generator, width: float, back_height: float) -> Parts:
    """Yield a seat with legs. If `back_height` is 0, it has no backrest and no armrests."""
    depth = rng.uniform(0.4, 0.6)
    height = rng.uniform(0.35, 0.55)
    lean = rng.uniform(0, 0.25)
    yield make_box((0, 0, height), (width, depth, rng.uniform(0.02, 0.1)))
    yield from _make_legs(rng, width, depth, height)
    if back_height:
        yield make_box(
            (0, (depth + lean * back_height) / 2, height + back_height / 2),
            (width, rng.uniform(0.02, 0.08), back_height),
            lean=lean,
        )
    if back_height and rng.random() < 0.4:
        yield from mirror_part(
            make_box((width / 2, 0, height + rng.uniform(0.15, 0.25)), (0.05, depth, 0.04))
        )


@_register_class("airplane")
def _make_airplane(rng: np.random.Generator) -> Parts:
    wing_span = rng.uniform(0.6, 1.2)
    sweep = rng.uniform(0, 0.7)
    chord = rng.uniform(0.15, 0.35)
    fuselage_radius = rng.uniform(0.07, 0.15)
    wing_root_y = rng.uniform(-0.2, 0.1)
    yield make_ellipsoid((0, 0, 0), (fuselage_radius, 1, fuselage_radius))
    yield from mirror_part(
        make_box(
            (wing_span / 2, wing_root_y + sweep * wing_span / 2, 0),
            (wing_span, chord, 0.02),
            sweep=sweep,
        )
    )
    yield from mirror_part(
        make_box((0.17, 0.9, rng.uniform(0, 0.1)), (0.34, chord / 2, 0.015), sweep=sweep)
    )
    yield make_box(
        (0, 0.88, 0.17), (0.015, 0.7 * chord, rng.uniform(0.2, 0.35)), lean=rng.uniform(0.2, 0.7)
    )
    engines_per_wing = rng.integers(0, 2, endpoint=True)
    for x in (0.3, 0.6)[:engines_per_wing]:
        y = wing_root_y + sweep * x * wing_span
        yield from mirror_part(
            make_cylinder((x * wing_span, y - 0.22, -0.06), (x * wing_span, y, -0.06), 0.04)
        )


@_register_class("chair")
def _make_chair(rng: np.random.Generator) -> Parts:
    yield from _make_seat(rng, rng.uniform(0.4, 0.6), rng.uniform(0.35, 0.75))


@_register_class("table")
def _make_table(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.8, 1.8)
    depth = rng.uniform(0.6, 1)
    height = rng.uniform(0.4, 0.8)
    if rng.random() < 0.3:
        depth = width
        yield make_cylinder((0, 0, height), (0, 0, height + rng.uniform(0.02, 0.06)), 0.62 * width)
    else:
        yield make_box((0, 0, height), (width, depth, rng.uniform(0.02, 0.08)))
    yield from _make_legs(rng, width, depth, height)


@_register_class("lamp")
def _make_lamp(rng: np.random.Generator) -> Parts:
    height = rng.uniform(0.5, 1.6)
    shade_radius = rng.uniform(0.15, 0.35)
    shade_offset = rng.uniform(0.1, 0.5) * (rng.random() < 0.4)
    yield make_cylinder(
        (0, 0, 0), (0, 0, rng.uniform(0.02, 0.1)), rng.uniform(0.1, 0.22), rng.uniform(0.05, 0.15)
    )
    yield make_cylinder((0, 0, 0), (0, 0, 0.7 * height), rng.uniform(0.01, 0.05))
    yield make_cylinder((0, 0, 0.7 * height), (0, -shade_offset, height), 0.015)
    yield np.add(
        revolve_profile(
            [shade_radius, shade_radius * rng.uniform(0.2, 1)], [0, rng.uniform(0.15, 0.4)]
        ),
        (0, -shade_offset, height - 0.1),
    )


@_register_class("mug")
def _make_mug(rng: np.random.Generator) -> Parts:
    height = rng.uniform(0.7, 1.4)
    base_radius = rng.uniform(0.3, 0.5)
    handle_width = rng.uniform(0.2, 0.4)
    yield revolve_profile(
        [0, base_radius, 0.5, 0.46, base_radius - 0.04, 0], [0, 0, height, height, 0.05, 0.05]
    )
    handle_points = [
        (0.45 + handle_width * np.sin(angle), 0, height * (0.5 + 0.3 * np.cos(angle)))
        for angle in np.linspace(0, np.pi, 6)
    ]
    for index in range(5):
        yield make_cylinder(handle_points[index], handle_points[index + 1], 0.045)


@_register_class("guitar")
def _make_guitar(rng: np.random.Generator) -> Parts:
    body_radius = rng.uniform(0.25, 0.36)
    thickness = rng.uniform(0.03, 0.16)
    neck_top = rng.uniform(1.3, 1.8)
    for z, radius in (
        (0, body_radius),
        (1.25 * body_radius, rng.uniform(0.65, 0.85) * body_radius),
    ):
        yield make_cylinder((0, 0, z), (0, thickness, z), radius)
    yield make_box((0, 0, (neck_top + 0.5) / 2), (0.08, 0.04, neck_top - 0.5))
    yield make_box((0, 0.02, neck_top + 0.1), (rng.uniform(0.1, 0.16), 0.03, 0.22))


@_register_class("person")
def _make_person(rng: np.random.Generator) -> Parts:
    yield make_ellipsoid((0, 0, 1.2), (rng.uniform(0.16, 0.24), rng.uniform(0.1, 0.16), 0.36))
    yield make_ellipsoid((0, 0, 1.66), rng.uniform(0.1, 0.15))
    for side in (-1, 1):
        arm_angle = rng.uniform(0.1, 2)
        hand_position = (
            side * (0.2 + 0.62 * np.sin(arm_angle)),
            rng.uniform(-0.3, 0.1),
            1.45 - 0.62 * np.cos(arm_angle),
        )
        yield make_cylinder((side * 0.2, 0, 1.45), hand_position, 0.055, 0.035)
        yield make_cylinder(
            (side * 0.1, 0, 0.95),
            (side * rng.uniform(0.08, 0.3), rng.uniform(-0.25, 0.25), 0),
            0.09,
            0.05,
        )


@_register_class("car")
def _make_car(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.7, 0.95)
    body_height = rng.uniform(0.22, 0.45)
    cabin_height = rng.uniform(0.15, 0.35)
    wheel_radius = rng.uniform(0.13, 0.22)
    yield make_box((0, 0, wheel_radius + body_height / 2), (width, 2, body_height))
    yield make_box(
        (0, rng.uniform(-0.2, 0.3), wheel_radius + body_height + cabin_height / 2),
        (0.9 * width, rng.uniform(0.7, 1.4), cabin_height),
        lean=rng.uniform(0, 0.6),
    )
    for y in (-0.62, 0.62):
        yield from mirror_part(
            make_cylinder(
                (width / 2 - 0.1, y, wheel_radius),
                (width / 2 + 0.03, y, wheel_radius),
                wheel_radius,
            )
        )


@_register_class("stool")
def _make_stool(rng: np.random.Generator) -> Parts:
    height = rng.uniform(0.4, 0.9)
    radius = rng.uniform(0.16, 0.26)
    yield make_cylinder((0, 0, height), (0, 0, height + rng.uniform(0.03, 0.08)), radius)
    yield from _make_legs(rng, 1.6 * radius, 1.6 * radius, height)


@_register_class("bench")
def _make_bench(rng: np.random.Generator) -> Parts:
    yield from _make_seat(rng, rng.uniform(1.2, 2.2), rng.uniform(0.25, 0.5) * (rng.random() < 0.7))


@_register_class("sofa")
def _make_sofa(rng: np.random.Generator) -> Parts:
    width = rng.uniform(1.2, 2.6)
    depth = rng.uniform(0.7, 1)
    seat_height = rng.uniform(0.3, 0.45)
    back_height = rng.uniform(0.65, 1)
    arm_height = rng.uniform(0.5, 0.7)
    yield make_box((0, 0, seat_height / 2), (width, depth, seat_height))
    yield make_box(
        (0, depth / 2, back_height / 2),
        (width, rng.uniform(0.12, 0.3), back_height),
        lean=rng.uniform(0, 0.15),
    )
    if rng.random() < 0.85:
        yield from mirror_part(
            make_box((width / 2, 0, arm_height / 2), (rng.uniform(0.1, 0.25), depth, arm_height))
        )
    if rng.random() < 0.25:
        yield make_box((width / 2 - 0.35, -depth, seat_height / 2), (0.7, depth, seat_height))


@_register_class("bed")
def _make_bed(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.9, 1.9)
    mattress_top = rng.uniform(0.35, 0.6)
    headboard_height = rng.uniform(0.7, 1.3)
    yield make_box((0, 0, mattress_top - 0.14), (width, 2, 0.28))
    yield make_box((0, 1, headboard_height / 2), (width, rng.uniform(0.03, 0.12), headboard_height))
    yield make_box((0, -1, mattress_top / 2), (width, 0.05, mattress_top * rng.uniform(0.5, 1.6)))
    yield from mirror_part(
        make_ellipsoid((width / 4, 0.75, mattress_top + 0.05), (width / 5, 0.17, 0.07))
    )


@_register_class("desk")
def _make_desk(rng: np.random.Generator) -> Parts:
    width = rng.uniform(1.1, 1.9)
    depth = rng.uniform(0.5, 0.85)
    drawer_width = rng.uniform(0.3, 0.45)
    yield make_box((0, 0, 0.75), (width, depth, 0.04))
    left_width = drawer_width if rng.random() < 0.5 else 0.03
    for side, support_width in ((1, drawer_width), (-1, left_width)):
        yield make_box((side * (width - support_width) / 2, 0, 0.37), (support_width, depth, 0.74))
    if rng.random() < 0.5:
        yield make_box((0, depth / 2, rng.uniform(0.5, 1)), (width, 0.02, 0.45))


@_register_class("shelf")
def _make_shelf(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.6, 1.6)
    depth = rng.uniform(0.22, 0.45)
    height = rng.uniform(1, 2.2)
    for z in np.linspace(0, height, rng.integers(3, 7, endpoint=True)):
        yield make_box((0, 0, z), (width, depth, 0.025))
    yield from mirror_part(make_box((width / 2, 0, height / 2), (0.025, depth, height)))
    if rng.random() < 0.5:
        yield make_box((0, depth / 2, height / 2), (width, 0.01, height))


@_register_class("cabinet")
def _make_cabinet(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.5, 1.6)
    depth = rng.uniform(0.35, 0.65)
    height = rng.uniform(0.5, 2)
    yield make_box((0, 0, height / 2 + 0.1), (width, depth, height))
    yield from _make_legs(rng, width, depth, 0.1)
    for z in np.linspace(0, height, rng.integers(3, 6, endpoint=True))[1:-1]:
        yield make_box((0, -depth / 2 - 0.02, z + 0.1), (width / 4, 0.03, 0.03))


@_register_class("bottle")
def _make_bottle(rng: np.random.Generator) -> Parts:
    radius = rng.uniform(0.11, 0.26)
    neck_radius = rng.uniform(0.035, 0.08)
    shoulder_height = rng.uniform(0.45, 0.75)
    heights = [0, 0, shoulder_height, shoulder_height + rng.uniform(0.05, 0.2), 1, 1]
    yield revolve_profile(
        [0, radius * rng.uniform(0.8, 1), radius, neck_radius, neck_radius, 0], heights
    )


@_register_class("vase")
def _make_vase(rng: np.random.Generator) -> Parts:
    heights = np.linspace(0, 1, 12)
    control_radii = [
        rng.uniform(0.1, 0.25),
        rng.uniform(0.22, 0.5),
        rng.uniform(0.1, 0.3),
        rng.uniform(0.12, 0.35),
    ]
    radii = np.polynomial.Polynomial.fit([0, rng.uniform(0.3, 0.5), 0.8, 1], control_radii, 3)(
        heights
    )
    yield revolve_profile([0, *radii.clip(0.05)], [0, *heights])


@_register_class("bowl")
def _make_bowl(rng: np.random.Generator) -> Parts:
    radii = np.linspace(0, 1, 9)
    yield revolve_profile(radii, rng.uniform(0.35, 1) * radii ** rng.uniform(2, 5))
    yield make_cylinder((0, 0, -rng.uniform(0.02, 0.15)), (0, 0, 0), rng.uniform(0.25, 0.5))


@_register_class("monitor")
def _make_monitor(rng: np.random.Generator) -> Parts:
    height = rng.uniform(0.5, 0.85)
    stand_height = rng.uniform(0.08, 0.3)
    yield make_box(
        (0, 0, stand_height + height / 2),
        (1, rng.uniform(0.02, 0.15), height),
        lean=rng.uniform(0, 0.15),
    )
    yield make_box((0, 0.05, stand_height), (rng.uniform(0.06, 0.2), 0.04, 2 * stand_height))
    yield make_box((0, 0, 0), (rng.uniform(0.3, 0.6), rng.uniform(0.2, 0.35), 0.02))


@_register_class("laptop")
def _make_laptop(rng: np.random.Generator) -> Parts:
    depth = rng.uniform(0.6, 0.8)
    lean = rng.uniform(-0.1, 0.8)
    height = depth / np.hypot(1, lean)
    yield make_box((0, 0, 0), (1, depth, rng.uniform(0.02, 0.07)))
    yield make_box((0, (depth + lean * height) / 2, height / 2), (1, 0.02, height), lean=lean)


@_register_class("animal")
def _make_animal(rng: np.random.Generator) -> Parts:
    leg_height = rng.uniform(0.3, 0.9)
    body_radius = rng.uniform(0.16, 0.32)
    neck_height = rng.uniform(0.1, 0.7)
    yield make_ellipsoid((0, 0, leg_height), (body_radius, 0.6, body_radius))
    yield make_cylinder((0, -0.45, leg_height), (0, -0.72, leg_height + neck_height), 0.12, 0.08)
    yield make_ellipsoid((0, -0.82, leg_height + neck_height), (0.1, 0.2, 0.11))
    yield make_cylinder(
        (0, 0.55, leg_height), (0, rng.uniform(0.7, 1.1), leg_height + rng.uniform(-0.4, 0.3)), 0.03
    )
    for y in (-0.38, 0.38):
        yield from mirror_part(
            make_cylinder(
                (body_radius / 2, y, leg_height),
                (body_radius / 2, y + rng.uniform(-0.12, 0.12), 0),
                0.08,
                0.04,
            )
        )


@_register_class("plant")
def _make_plant(rng: np.random.Generator) -> Parts:
    pot_radius = rng.uniform(0.12, 0.3)
    spread = rng.uniform(0.2, 0.6)
    yield revolve_profile([0, 0.7 * pot_radius, pot_radius], [0, 0, rng.uniform(0.15, 0.45)])
    for _ in range(rng.integers(5, 14, endpoint=True)):
        tip = (rng.uniform(-spread, spread), rng.uniform(-spread, spread), rng.uniform(0.5, 1.3))
        yield make_cylinder((0, 0, 0.2), tip, 0.008)
        yield make_ellipsoid(
            tip, (rng.uniform(0.03, 0.16), rng.uniform(0.03, 0.16), rng.uniform(0.02, 0.12))
        )


@_register_class("stairs")
def _make_stairs(rng: np.random.Generator) -> Parts:
    width = rng.uniform(0.7, 1.6)
    tread_depth = rng.uniform(0.2, 0.35)
    is_solid = rng.random() < 0.5
    for step_index in range(rng.integers(4, 12, endpoint=True)):
        yield make_box(
            (0, step_index * tread_depth, step_index * 0.18),
            (width, tread_depth, 0.18 if is_solid else 0.03),
        )


@_register_class("tub")
def _make_tub(rng: np.random.Generator) -> Parts:
    length = rng.uniform(1, 2.4)
    depth = rng.uniform(0.4, 0.8)
    base_radius = rng.uniform(0.35, 0.48)
    yield revolve_profile([0, base_radius, 0.5, 0.58], [0, 0, depth, depth]) * (length, 1, 1)
    if rng.random() < 0.5:
        yield from mirror_part(make_box((0.58 * length, 0, depth / 2), (0.01, 1.16, depth)))
        for y in (-0.58, 0.58):
            yield make_box((0, y, depth / 2), (1.16 * length, 0.01, depth))
    yield make_cylinder((0, 0.52, depth), (0, 0.4, depth + rng.uniform(0.1, 0.3)), 0.03)
