"""Each command's result as text for a terminal."""

from typing import Any

Result = dict[str, Any]


def _table(rows: list[list[Any]], headers: list[str]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers, intfmt=",", floatfmt=".2%")


def accuracy(metrics: Result) -> str:
    return f"accuracy {metrics['accuracy']:.1%} on {metrics['images']:,} images"


def training(record: Result) -> str:
    lines = [f"{split.capitalize()} {accuracy(m)}" for split, m in record["metrics"].items()]
    lines.append(f"Saved {record['run']}. Next: keras-effnet predict {record['run']} PHOTO")
    return "\n".join(lines)


def predictions(results: list[Result]) -> str:
    return "\n".join(f"{r['path']}\t{r['label']}\t{r['probability']:.3f}" for r in results)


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
