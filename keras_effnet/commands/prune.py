"""`prune`: from a run to a faster or sparser one."""

from dataclasses import replace

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Description
from keras_effnet.data.sources import Data, lasting_name, list_data
from keras_effnet.data.splits import Splits, default_framing, load_splits, training_classes
from keras_effnet.errors import UserError, require_number, require_whole, some_of
from keras_effnet.evaluation.opening import ModelLike, open_model
from keras_effnet.evaluation.training_data import remembered_data
from keras_effnet.files import PathLike, parsing, replacing
from keras_effnet.pretrained.transfer import WeightTransfer
from keras_effnet.progress import note
from keras_effnet.pruning.channels import Planner
from keras_effnet.pruning.recovery import gradual_pruning, recovery_settings
from keras_effnet.pruning.summary import compare
from keras_effnet.runs import PLAN_FILE, Origin, RunRecord, holds_run
from keras_effnet.scaling import MIN_SIZE
from keras_effnet.training.distillation import TEMPERATURE
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.run import open_run
from keras_effnet.training.run_folder import Destination
from keras_effnet.training.settings import Choices

_PLANNING_IMAGES = 384


def _cut(
    original: Checkpoint, splits: Splits, speedup: float, size: int | None, out: Destination
) -> Checkpoint:
    """Timings never repeat exactly, so the choice is kept in a file for a resumed run."""
    images, plan = splits.train.sample(_PLANNING_IMAGES, seed=0).crops(), out.folder / PLAN_FILE
    transfer = WeightTransfer(original, images)
    if not holds_run(out.folder):
        planned = Planner(transfer, images).plan(speedup, size)
        planned = replace(planned, name=f"{planned.name.removesuffix('-pruned')}-pruned")
        with replacing(plan) as draft:
            draft.write_text(Description(planned).to_json())
        out.publish(PLAN_FILE)
    try:
        text = plan.read_bytes()
        with parsing(plan, "Choose another --out."):
            planned = Description.from_json(text.decode()).architecture
        return transfer.to(planned, same_names=True)
    except (FileNotFoundError, KeyError) as error:
        raise UserError(
            f"Cannot resume {out}: it was not cut from this run. Choose another --out."
        ) from error


def prune(
    run: ModelLike,
    data: Data | None,
    out: PathLike,
    *,
    speedup: float | None = None,
    sparsity: float | None = None,
    size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    flip: bool = False,
    seed: int = 0,
    resume: bool = False,
) -> RunRecord:
    """Prune `run`, distil the original into it on `data`, and write the run folder `out`.

    `speedup`, 2 by default, removes channels, blocks and, unless `size` fixes it, resolution.
    `sparsity` instead sets that share of the kernels' weights to zero. With no `data`, the run's
    own is used. The record's "pruning" compares the two models.
    """
    if sparsity is None:
        require_number("speedup", speedup := 2.0 if speedup is None else speedup, 1.05, 100)
    elif speedup is not None or size is not None:
        raise UserError("Give either sparsity, or speedup and size. Prune twice to have both.")
    else:
        require_number("sparsity", sparsity, 0.01, 0.98)
    choices = Choices(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, flip=flip, seed=seed
    )
    hardware = find_hardware()
    if hardware.workers > 1:
        raise UserError("prune runs on one machine. Unset TF_CONFIG.")
    original = open_model(run).checkpoint("Pruning")
    if size is not None:
        require_whole("size", size, MIN_SIZE, original.architecture.framing.size)
    if data is None and (data := remembered_data(run)) is None:
        raise UserError("prune needs --data: the labelled images that the run was trained on.")

    with open_run(out, resume=resume, hardware=hardware) as pruned:
        listing = list_data(data)
        if (names := training_classes(listing)) != original.description.labels:
            raise UserError(
                f"The data's classes are {some_of(names)}, but the run's are "
                f"{some_of(original.description.labels)}. Prune with the data that it learned."
            )
        framing = original.architecture.framing
        framing = default_framing(framing, listing["train"], framing.size)
        splits = load_splits(listing, framing, pruned.folder, data)
        named = replace(original.description, class_names=names)
        start = replace(original, description=named).with_framing(framing)
        if speedup:
            start = _cut(start, splits, speedup, size, pruned.destination)
            note(f"Cut to {cost(start.architecture).multiply_adds:,} multiply-adds.")
        # Training keeps the original's resolution, for the teacher to see.
        smaller = replace(splits, validation=splits.validation.reframed(start.architecture.framing))
        settings = recovery_settings(
            start, smaller, choices, hardware.replicas, is_cut=bool(speedup)
        )
        origin = Origin(
            weights=lasting_name(run), target={"speedup": speedup, "sparsity": sparsity}
        )
        start = start.at_temperature(TEMPERATURE)
        model = pruned.build(start, smaller, settings, teacher=original, origin=origin)
        pruned.start()
        if sparsity:
            steps = settings.epochs * settings.steps_per_epoch
            pruned.callbacks[:0] = gradual_pruning(model, sparsity, steps)
        pruned.fit()
        images = splits.test or splits.validation or splits.train
        record = pruned.save(lambda result: {"pruning": compare(original, result, images)})
    if speedup and (reached := record["pruning"]["speedup"]) < speedup:
        note(f"The target of {speedup:g} times faster was missed: the model reached {reached:.2f}.")
    return record
