"""Train EfficientNet on ImageNet by the recipe of the paper, at any phi.

    python recipes/imagenet_efficientnet.py RUN --phi 0

The paper reports 77.1% top-1 for B0 and 84.3% for B7. We have not run it at full size.
The training itself, with its `fit`, is in imagenet.py.
"""

from imagenet import parser, recipes, train

parser.add_argument("--phi", type=float, default=0)
arguments = parser.parse_args()
train("efficientnet", recipes.efficientnet(arguments.phi), arguments)
