"""Serialisable layers shared by both families."""

from keras_effnet.layers.convolutions import FastDepthwiseConv2D, PointwiseConv2D
from keras_effnet.layers.normalization import FusedBatchNormalization
from keras_effnet.layers.pixels import PixelNormalization
from keras_effnet.layers.squeeze_excite import SqueezeExcite
from keras_effnet.layers.stochastic_depth import StochasticDepth

__all__ = [
    "FastDepthwiseConv2D", "FusedBatchNormalization", "PixelNormalization", "PointwiseConv2D",
    "SqueezeExcite", "StochasticDepth",
]  # fmt: skip
