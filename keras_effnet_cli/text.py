"""Each command's result as text for a terminal."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

Result = dict[str, Any]
_MOST_LINES = 20


def _table(rows: list[list[Any]], headers: list[str]) -> str:
    return tabulate(rows, headers, intfmt=",", floatfmt=".2%", disable_numparse=[0])


def accuracy(metrics: Result) -> str:
    known, remark = metrics.get("trained_on", {}), ""
    if known.get("left_out"):
        remark = f", leaving out {known['left_out']:,} that it was trained on"
    elif known.get("scored"):
        remark = ", all of which it was trained on"
    return (
        f"accuracy {metrics['accuracy']:.1%} (balanced {metrics['balanced_accuracy']:.1%}) "
        f"on {metrics['images']:,} images{remark}"
    )


def training(record: Result) -> str:
    if (run := record["run"]) is None:
        return "This worker is done. The chief writes the run."
    lines = [f"{split.capitalize()} {accuracy(m)}" for split, m in record["metrics"].items()]
    lines.append(f"See {Path(run, 'report.html')}. Next: keras-effnet predict {run} PHOTO")
    return "\n".join(lines)


def predictions(results: list[Result]) -> str:
    def guesses(result: Result) -> list[str]:
        return [f"{g['label']}\t{g['probability']:.3f}" for g in result.get("top", [result])]

    return "\n".join("\t".join([result["path"], *guesses(result)]) for result in results)


def _listed(title: str, lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_LINES:,} more; --json lists all"] * (len(lines) > _MOST_LINES)
    return "\n  ".join([f"{title}: {len(lines):,}", *lines[:_MOST_LINES], *rest])


def findings(found: Result) -> str:
    sizes = ", ".join(f"{name} {w}x{h}" for name, (w, h) in found["sizes"].items())
    sections = [f"{found['images']:,} images in {len(found['classes']):,} classes. {sizes}"]
    if rows := [[name, *counts.values()] for name, counts in found["classes"].items()]:
        sections.append(_table(rows, ["Class", *found["splits"]]))
    bad_files = [f"{bad['path']}: {bad['reason']}" for bad in found["bad_files"]]
    sections.append(_listed("Bad files", bad_files))
    for title, key in (
        ("Groups of identical images", "duplicates"),
        ("Of those, with conflicting labels", "conflicting_labels"),
        ("Of those, across splits", "across_splits"),
    ):
        sections.append(_listed(title, [" = ".join(group) for group in found[key]]))
    return "\n\n".join(sections + found["warnings"])


def information(model: Result) -> str:
    total = model["multiply_adds"]
    sections = [
        f"{model['model']}: {model['size']} pixels, {model['classes']:,} classes\n"
        f"{model['parameters']:,} parameters, {total:,} multiply-adds\n"
        f"Full convolutions would take {model['full_convolution_multiply_adds']:,}, "
        f"{model['saving']:.1f} times as many."
    ]
    for title, key in (("Layer type", "by_type"), ("Stage", "by_stage")):
        rows = [
            [name, part["parameters"], part["multiply_adds"], part["multiply_adds"] / total]
            for name, part in model[key].items()
        ]
        sections.append(_table(rows, [title, "Parameters", "Multiply-adds", "Share"]))
    return "\n\n".join(sections)


def _verdict(file: Result) -> str:
    (low, high), images = file["drop_interval"], file["evidence"]["images"]
    interval = f"the loss is {low:.1f} to {high:.1f} points (95%, on {images:,} images)"
    if file["verified"]:
        loss = interval if high > low else "it gives the model's answers"
        return f"The file is verified: {loss}, within --max-drop {file['max_drop']:g}."
    needed = "labelled photos" if file["accuracy"] is None else "more photos"
    return (
        f"The file is not verified: {interval}, and --max-drop is {file['max_drop']:g}. "
        f"To decide, give --data with {needed} that the model was not trained on."
    )


def exported(file: Result) -> str:
    rows = [
        ["Size", *(f"{file[key] / 1e6:.2f} MB" for key in ("bytes", "float_bytes"))],
        [
            f"Latency, {file['threads']} threads",
            *(f"{file[key]:.2f} ms" for key in ("latency_ms", "float_latency_ms")),
        ],
        ["Same answer", f"{file['agreement']:.1%}", ""],
    ]
    if file["accuracy"] is not None:
        rows.append(["Accuracy", f"{file['accuracy']:.1%}", f"{file['float_accuracy']:.1%}"])
    is_real = file["real_images"]
    kind = "images not used for calibration" if is_real else "made-up images (no --data)"
    lines = [
        f"Wrote {file['path']} and ran it on {file['images']:,} {kind}.",
        tabulate(rows, ["", f"{file['format']} {file['precision']}", "float32"]),
        _verdict(file),
    ]
    if file["operators"]:
        lines.append("Needs " + ", ".join(f"{name} v{v}" for name, v in file["operators"].items()))
    return "\n".join(lines)


def pruned(record: Result) -> str:
    def column(model: Result) -> list[str]:
        return [
            f"{model['accuracy']:.1%}",
            f"{model['latency_ms']:.2f} ms",
            *(f"{model[key] / 1e6:.2f} MB" for key in ("bytes", "compressed_bytes")),
            f"{model['sparsity']:.0%}",
            f"{model['size']} pixels",
        ]

    found, run = record["pruning"], record["run"]
    titles = [f"Accuracy on {found['images']:,}", "Latency", "Size", "Compressed", "Zeros", "Input"]
    rows = zip(titles, column(found["before"]), column(found["after"]), strict=True)
    return (
        f"{tabulate(rows, ['float32 in LiteRT', 'Before', 'After'])}\n"
        f"{found['speedup']:.2f} times as fast. See {Path(run, 'report.html')}.\n"
        f"Next: keras-effnet export {run} --out model.tflite --precision int8"
    )


def searched(result: Result) -> str:
    if (folder := result["search"]) is None:
        return "This worker is done. The chief writes the results."
    trials, best = result["trials"], result["best"]

    def row(trial: Result) -> list[Any]:
        first = trials[0]["values"]
        # Of many dimensions, those that differ from the first trial's.
        shown = {x: v for x, v in trial["values"].items() if len(first) < 5 or v != first[x]}
        return [
            trial["number"],
            ", ".join(f"{name} {value:.4g}" for name, value in shown.items())
            or "the start; others list their changes",
            "" if trial["accuracy"] is None else f"{trial['accuracy']:.1%}",
            f"{trial['multiply_adds'] / 1e6:.1f}M",
            f"{trial['latency_ms']:.2f} ms",
            "frontier" if trial["on_frontier"] else "" if trial["run"] else trial["status"],
        ]

    table = tabulate(
        map(row, sorted(trials, key=lambda trial: trial["multiply_adds"])),
        ["Trial", "Values", "Validation", "Multiply-adds", "Latency", ""],
        colalign=("right", "left", "right", "right", "right"),
        maxcolwidths=[None, 40],
        disable_numparse=True,
    )
    return (
        f"{table}\nTrial {best['number']} is the best. See {Path(folder, 'report.html')}.\n"
        f"Next: keras-effnet export {best['run']} --out model.tflite --precision int8"
    )


def demonstration(record: Result) -> str:
    return f"{training(record)}\n\n{exported(record['export'])}"
