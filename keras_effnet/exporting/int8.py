"""Ever stronger ways to int8, for as long as verification asks for another."""

from collections import Counter
from collections.abc import Callable, Iterator

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.evaluation.samples import Samples
from keras_effnet.exporting.evidence import Evidence, Verdict
from keras_effnet.progress import note
from keras_effnet.quantization.aware import retrained
from keras_effnet.quantization.post_training import Quantizer
from keras_effnet.runtime.quantized import Quantized
from keras_effnet.runtime.runners import Runner


class Int8Methods:
    """Iterating gives each method's name and its int8 model, the cheapest first."""

    def __init__(self, checkpoint: Checkpoint, samples: Samples) -> None:
        self._checkpoint, self._samples = checkpoint, samples
        self._quantizer = Quantizer(checkpoint, samples.calibration())

    def __iter__(self) -> Iterator[tuple[str, Quantized]]:
        yield "calibration", self._quantizer.quantize()
        yield "full equalisation", (model := self._quantizer.quantize(share=1))
        yield "quantization-aware training", retrained(model, self._checkpoint, self._samples)

    def best(
        self, evidence: Evidence, written: Callable[[Quantized], Runner], max_drop: float
    ) -> tuple[str, Quantized, Verdict]:
        """The first method that does well on the validation images, or else the closest there.

        If that first one then fails its verification, the rest are tried too, and the validation
        images choose among them all.
        """
        tried, has_failed = [], False
        for method, model in self:
            tried.append((method, model, runner := written(model)))
            if not has_failed and evidence.for_choosing(runner) <= max_drop:
                if not evidence.wants_better(verdict := evidence.verdict(runner)):
                    return method, model, verdict
                has_failed = True
            note(f"After {method}, looking for a closer file.")
        method, model, runner = min(tried, key=lambda attempt: evidence.divergence(attempt[2]))
        return method, model, evidence.verdict(runner)

    def worst_layers(self, count: int = 5) -> str:
        """The tensors expected to cause the most error, with their shares of it."""
        errors = Counter(self._quantizer.errors)
        total = sum(errors.values()) or 1
        shares = (f"{name} ({error / total:.0%})" for name, error in errors.most_common(count))
        return f"The worst layers are {', '.join(shares)}. "
