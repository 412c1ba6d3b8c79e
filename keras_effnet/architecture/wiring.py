"""The wiring of every network, written once against a kit of parts."""

from typing import NamedTuple, Protocol, TypeVar

from keras_effnet.architecture.description import HEAD, STEM, Architecture, Block, Part, Role

Map = TypeVar("Map")


class Spec(NamedTuple):
    """What a part is to do. `channels` are a convolution's outputs, or a gate's hidden units."""

    part: Part
    channels: int = 0
    activation: str | None = None
    kernel: int = 1
    stride: int = 1
    drop_rate: float = 0.0


class Kit(Protocol[Map]):
    """Parts that act on feature maps: Keras tensors when building, shapes when counting."""

    def convolution(self, x: Map, spec: Spec) -> Map:
        """A full convolution, its normalisation and its activation."""

    def depthwise(self, x: Map, spec: Spec) -> Map:
        """A depthwise convolution, its normalisation and its activation."""

    def squeeze_excite(self, x: Map, spec: Spec) -> Map:
        """A squeeze-excite gate."""

    def shortcut(self, x: Map, skipped: Map, spec: Spec) -> Map:
        """The sum of a branch and its input."""


def _block(kit: Kit[Map], x: Map, block: Block, activation: str) -> Map:
    skipped, part, window = x, block.part, (block.kernel, block.stride)
    if block.expanded:
        x = kit.convolution(x, Spec(part(Role.EXPAND), block.expanded, activation))
    if block.separable:
        x, window = kit.depthwise(x, Spec(part(Role.DEPTHWISE), 0, activation, *window)), (1, 1)
    if block.squeezed:
        x = kit.squeeze_excite(x, Spec(part(Role.GATE), block.squeezed, activation))
    last_activation = activation if block.activate_output else None
    x = kit.convolution(x, Spec(part(Role.PROJECT), block.channels, last_activation, *window))
    if block.shortcut:
        x = kit.shortcut(x, skipped, Spec(part(Role.SHORTCUT), drop_rate=block.drop_rate))
    return x


def body(kit: Kit[Map], x: Map, architecture: Architecture) -> Map:
    """Normalised pixels to the last feature map."""
    activation = architecture.activation
    x = kit.convolution(x, Spec(STEM, architecture.stem, activation, kernel=3, stride=2))
    for block in architecture.blocks:
        x = _block(kit, x, block, activation)
    if architecture.head:
        x = kit.convolution(x, Spec(HEAD, architecture.head, activation))
    return x


def _block_output(block: Block) -> str:
    return block.part(Role.SHORTCUT).name if block.shortcut else block.part(Role.PROJECT).norm


def output_layer(architecture: Architecture) -> str:
    """The name of the layer that makes the body's last map."""
    return HEAD.norm if architecture.head else _block_output(architecture.blocks[-1])


def last_layer_at_each_stride(architecture: Architecture) -> dict[int, str]:
    """Names of the last block's output layer at strides 2 to 32."""
    stride, names = 2, {2: STEM.norm}
    for block in architecture.blocks:
        stride *= block.stride
        names[stride] = _block_output(block)
    return names
