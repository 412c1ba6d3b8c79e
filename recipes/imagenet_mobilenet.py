"""Train MobileNetV1 on ImageNet, at any alpha and rho.

    python recipes/imagenet_mobilenet.py RUN --alpha 1 --rho 1

The paper reports 70.6% top-1, and TensorFlow Model Garden 72.3% with these settings. We have not
run it at full size. The training itself, with its `fit`, is in imagenet.py.
"""

from imagenet import parser, recipes, train

parser.add_argument("--alpha", type=float, default=1)
parser.add_argument("--rho", type=float, default=1)
arguments = parser.parse_args()
train("mobilenet", recipes.mobilenet_v1(arguments.alpha, arguments.rho), arguments)
