import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_effnet as ke
from keras_effnet.architecture.cost import parts_by_layer
from keras_effnet.architecture.description import Description, Part, Role
from keras_effnet.architecture.families import efficientnet, mobilenet_v1, named

EFFICIENTNETS = [
    (224, 0.2, 16, 5_288_548, 385_814_752),
    (240, 0.2, 23, 7_794_184, 686_802_832),
    (260, 0.3, 23, 9_109_994, 993_561_872),
    (300, 0.3, 26, 12_233_232, 1_827_141_392),
    (380, 0.4, 32, 19_341_616, 4_393_771_024),
    (456, 0.4, 39, 30_389_784, 10_266_384_752),
    (528, 0.5, 45, 43_040_704, 19_067_593_536),
    (600, 0.5, 55, 66_347_960, 37_745_884_192),
]


@pytest.mark.parametrize("phi", range(8))
def test_efficientnets_equal_the_published_table(phi):
    network = efficientnet(phi)
    cost = ke.cost(network)
    found = network.framing.size, network.dropout, len(network.blocks)
    assert (*found, cost.parameters, cost.multiply_adds) == EFFICIENTNETS[phi]
    assert network.framing.short_side == network.framing.size + 32


@pytest.mark.parametrize(
    ("alpha", "size", "parameters", "millions"),
    [
        (1, 224, 4_231_976, 568.7),
        (0.75, 224, 2_585_560, 325.4),
        (0.5, 224, 1_331_592, 149.5),
        (0.25, 224, 470_072, 41.0),
        (1, 192, 4_231_976, 418.1),
        (1, 160, 4_231_976, 290.7),
        (1, 128, 4_231_976, 186.4),
    ],
)
def test_mobilenets_equal_the_published_table(alpha, size, parameters, millions):
    cost = ke.cost(mobilenet_v1(alpha, size / 224))
    assert (cost.parameters, round(cost.multiply_adds / 1e6, 1)) == (parameters, millions)


def test_mobilenet_variants_and_shares():
    usual, shallow, full = (
        ke.cost(mobilenet_v1(**options))
        for options in ({}, {"shallow": True}, {"separable": False})
    )
    assert (round(shallow.parameters, -5), round(shallow.multiply_adds, -5)) == (2.9e6, 307.3e6)
    assert (round(full.parameters, -5), round(full.multiply_adds, -5)) == (29.3e6, 4867.3e6)
    assert usual.full_convolution_multiply_adds == full.multiply_adds
    shares = {k: round(100 * v.multiply_adds / 568_740_352, 2) for k, v in usual.by_type.items()}
    assert shares == {
        "pointwise": 94.86,
        "depthwise": 3.06,
        "full": 1.91,
        "dense": 0.18,
        "batch norm": 0,
    }
    compound = mobilenet_v1(scaling=ke.Scaling(depth=1.4, width=1.2, resolution=1.3))
    assert ke.cost(compound).multiply_adds == 2_469_723_976  # 2.44e9 with channels truncated


def test_the_formula_at_one_is_b2_at_258_pixels():
    network = efficientnet(scaling=ke.compound_scaling(1))
    assert network.has_body_of(efficientnet(2))
    assert network.framing.size == 258


def test_b0_details():
    blocks = efficientnet().blocks
    assert (blocks[1].expanded, blocks[1].squeezed) == (96, 4)
    assert [blocks[i].drop_rate for i in (0, 2, 14)] == pytest.approx([0, 0.025, 0.175])


def test_lite_keeps_its_ends():
    network = efficientnet(4, lite=True)
    assert (network.stem, network.head, network.framing.size) == (32, 1280, 300)
    assert ke.cost(network).parameters == 13_006_568
    assert ke.cost(efficientnet(0, lite=True)).parameters == 4_652_008


@pytest.mark.parametrize("lite", [False, True])
def test_cost_never_falls_as_phi_rises(lite):
    costs = [ke.cost(efficientnet(step / 20, lite=lite)) for step in range(-200, 201)]
    for figure in ("multiply_adds", "parameters"):
        values = [getattr(cost, figure) for cost in costs]
        assert values == sorted(values)


@given(st.floats(0.01, 8), st.integers(8, 1280))
def test_channels_are_multiples_of_8_that_lose_under_a_tenth(width, base):
    channels = ke.Scaling(width=width).channels(base)
    assert channels % 8 == 0
    assert 0.9 * base * width <= channels <= base * width + 8


@given(st.floats(-10, 10), st.booleans(), st.lists(st.text(), max_size=3))
def test_descriptions_survive_json(phi, lite, names):
    description = Description(efficientnet(phi, lite=lite), tuple(names))
    assert Description.from_json(description.to_json()).to_json() == description.to_json()


def test_a_later_format_is_refused():
    text = Description(efficientnet()).to_json().replace('_version": 1', '_version": 99')
    with pytest.raises(ke.UserError, match="Upgrade"):
        Description.from_json(text)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ke.EfficientNet(phi=math.nan), "-10 to 10"),
        (lambda: ke.EfficientNet(phi=50), "-10 to 10"),
        (lambda: ke.EfficientNet(phi="b0"), "-10 to 10"),
        (lambda: ke.EfficientNet(phi=1, scaling=ke.Scaling()), "not both"),
        (lambda: ke.EfficientNet(scaling=2), "compound_scaling"),
        (lambda: ke.MobileNetV1(alpha=0), "alpha must be a number from"),
        (lambda: ke.MobileNetV1(rho=224), "rho must be a number from"),
        (lambda: ke.MobileNetV1(pooling="mean"), "'avg', 'max'"),
        (lambda: ke.MobileNetV1(classes=0), "classes"),
        (lambda: ke.MobileNetV1(input_shape=(224, 224)), "height, width, channels"),
        (lambda: ke.MobileNetV1(input_shape=(3, 224, 224)), "input_shape"),
        (lambda: ke.MobileNetV1(weights="imagnet"), "'imagenet'"),
        (lambda: named("resnet"), "efficientnet-b0"),
        (lambda: named("efficientnet-b1", phi=2), "phi goes with"),
        (lambda: named("efficientnet-b1", alpha=1), "mobilenet-v1"),
    ],
)
def test_impossible_arguments_name_the_valid_choices(attempt, message):
    with pytest.raises(ke.UserError, match=message):
        attempt()


def test_a_damaged_description_names_its_field():
    text = Description(efficientnet()).to_json().replace('"stem": 32', '"stem": "wide"')
    with pytest.raises(ke.UserError, match=r"damaged.*architecture\.stem"):
        Description.from_json(text)


@given(st.floats(-10, 3), st.booleans())
def test_every_layer_has_its_block_and_role(phi, lite):
    network = efficientnet(phi, lite=lite)
    parts = parts_by_layer(network)
    assert parts["block2_1_depthwise_norm"] == Part(Role.DEPTHWISE, "block2_1", 2)
    assert {part.block for part in parts.values()} == {"", *(x.name for x in network.blocks)}
    assert (Role.GATE in {part.role for part in parts.values()}) != lite
