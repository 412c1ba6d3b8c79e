"""Temperature scaling (Guo et al., arXiv 1706.04599), folded into the classifier's weights."""

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_effnet.data.pipeline import evaluation_batches
from keras_effnet.data.store import ImageSet

_MOST_IMAGES = 2000
_TEMPERATURES = (0.1, 10.0)


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits under which `labels` are most likely.

    As in Platt's method, n images are taken to hide about one more mistake, on the runner-up:
    otherwise a few images, all of them right, would push every probability to 1.
    """
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 2)
    others = logits.copy()
    others[rows, labels] = -np.inf
    runners_up = others.argmax(axis=1)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits.astype("float64") / np.exp(log_temperature), axis=1)
        return -float(np.mean((1 - doubt) * logs[rows, labels] + doubt * logs[rows, runners_up]))

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x))


def calibrate(model: keras.Model, validation: ImageSet) -> None:
    """Rescale the `logits` layer so that a probability of 0.9 is right nine times in ten."""
    head, images = model.get_layer("logits"), validation.sample(_MOST_IMAGES, seed=0)
    batches = evaluation_batches(images, head.units, batch_size=16)
    logits = keras.Model(model.input, head.output).predict(batches, verbose=0)
    temperature = best_temperature(logits, images.labels)
    head.set_weights([weight / temperature for weight in head.get_weights()])
