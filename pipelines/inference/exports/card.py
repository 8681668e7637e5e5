"""An export's model card: the README.md that says what the model is, and how to run it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pipelines.config import saved
from pipelines.core import Schema
from pipelines.core.names import to_single_line
from pipelines.inference.graph import TaskGraph
from pipelines.inference.trained import TrainedModel
from pipelines.io.roots import list_roots
from pipelines.runs.examples_file import RunExamples

PURPOSES = {
    "classes": "This model gives an image one of {count} classes.",
    "tags": "This model gives an image any of {count} tags.",
    "values": "This model predicts numbers from an image.",
    "points": "This model finds landmarks in an image.",
    "boxes": "This model finds objects of {count} classes in an image, and gives each a box.",
    "instances": "This model finds objects of {count} classes in an image, and outlines each.",
    "images": "This model makes images.",
    "masks": "This model gives each pixel of an image one of {count} classes.",
    "plain": "This model was trained for a custom task.",
}
RUNTIME_PACKAGES = {"onnx": "onnxruntime", "litert": "ai-edge-litert", "savedmodel": "tensorflow"}
# An underscore inside a word means nothing in Markdown.
MARKDOWN_SYMBOL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def build_card(graph: TaskGraph, folder: Path, record: dict[str, Any]) -> str:
    """Return the model card for the formats in a folder, as Markdown. `record` is export.json."""
    first = graph.models[0]
    name = first.run.path.name if len(graph.models) == 1 else f"{len(graph.models)} runs, averaged"
    purpose = PURPOSES[record["output_type"]].format(count=len(record["classes"]))
    sections = [
        f"# {_escape(name)}\n\n{purpose} {_describe_signature(record)}",
        f"## Run it\n\n{_describe_usage(record)}",
        f"## Data and scores\n\n{_describe_data(first)}\n\n{_describe_scores(graph.models)}",
        f"## Size and speed\n\n{_describe_formats(graph, folder, record['formats'])}",
        "## Starting weights\n\n"
        + "\n\n".join(dict.fromkeys(_describe_starting_weights(model) for model in graph.models)),
    ]
    if record["classes"]:
        sections.append(f"## Classes\n\n{_describe_classes(graph.task.schema, record)}")
    return "\n\n".join(sections) + "\n"


def _describe_signature(record: dict[str, Any]) -> str:
    """Return the sentences that name the model's inputs, its outputs and its threshold."""
    inputs, outputs = (
        ", ".join(f"`{name}`" for name in record[key]) for key in ("inputs", "outputs")
    )
    text = f"The network takes {inputs}, and returns {outputs}. `export.json` has their shapes."
    if "raster" in record:
        bands, dtype = record["raster"]["form"]
        text += f" An image must have {bands} band(s) of {dtype}."
    if record["default_threshold"] is not None:
        text += f" The default threshold is {record['default_threshold']:.3g}."
    return text


def _describe_usage(record: dict[str, Any]) -> str:
    """Return the three lines that run the model, with what they need and what they print."""
    formats = record["formats"]
    runtime = next(name for name in RUNTIME_PACKAGES if name in formats)
    if runtime == "savedmodel" or record["no_script"]:
        return _describe_network_usage(record)

    packages = f"numpy pillow {RUNTIME_PACKAGES[runtime]}"
    if record["reading"].keys() & {"raster", "white_level"}:
        packages += " rasterio"
    image = "image.tif" if "raster" in record else "photo.jpg"
    flags, arguments = (
        (" --style NAME", ", style='NAME'") if "style" in record["inputs"] else ("", "")
    )
    return (
        f"In this folder:\n\n```sh\npip install {packages}\npython predict.py {image}{flags}\n"
        f"python -c \"from predict import predict; print(predict('{image}'{arguments}))\"\n```\n\n"
        "The script prints a line of JSON for each image, with positions in the pixels of the "
        "upright original. `python predict.py --help` lists its options."
    )


def _describe_network_usage(record: dict[str, Any]) -> str:
    """Return the three lines that run the bare network, for an export that has no script."""
    formats = record["formats"]
    if "savedmodel" in formats:
        lines = [
            "import tensorflow as tf",
            'model = tf.saved_model.load(".")',
            'outputs = model.signatures["serving_default"](**inputs)',
        ]
    elif "onnx" in formats:
        lines = [
            "import onnxruntime",
            'session = onnxruntime.InferenceSession("model.onnx")',
            "outputs = session.run(None, inputs)",
        ]
    else:
        lines = [
            "from ai_edge_litert.interpreter import Interpreter",
            'runner = Interpreter("model.tflite").get_signature_runner()',
            "outputs = runner(**inputs)",
        ]
    text = (
        "```python\n" + "\n".join(lines) + "\n```\n\n`inputs` has a batch under each input's name."
    )
    if record["no_script"]:
        text += f" There is no `predict.py`, because {_escape(record['no_script'])}."
    if record["steps"]:
        steps = "; ".join(step["text"] for step in record["steps"])
        text += f" Apply these steps to each image first: {_escape(steps)}."
    return text


def _describe_data(model: TrainedModel) -> str:
    """Return the sentences that name a run's data, without the path that leads to it."""
    record = model.run.read_record()
    dataset = record["origin"]["choices"].get("dataset")
    root = saved.read_config(model.run)["dataset"].get("root")
    names = ", ".join(Path(path).name for path in list_roots(root))
    source = f"the data in {_escape(names)}" if root else "the built-in sample"
    if model.run.read_results().get("data") != "sample" and not root:
        source = "the default data"
    text = f"It was trained on {source} of dataset={_escape(dataset)}."

    examples = RunExamples.read(model.run) if "data" in record else None
    if examples:
        counts = Counter(examples.splits.tolist())
        text += f" That has {counts['train']:,} training and {counts['val']:,} validation examples."
    return text


def _describe_scores(models: Sequence[TrainedModel]) -> str:
    """Return a table of the validation metrics that the exported checkpoints had in training."""
    all_metrics = [_read_metrics(model) for model in models]
    first = all_metrics[0]
    bounds = {f"{name}_{end}" for name in first for end in ("low", "high")}
    names = [name for name in first if name.startswith("val/") and name not in bounds]
    if not names:
        return "It has no validation scores."

    headers = [f"{model.path.name}, step {model.checkpoint.state.evaluated_at}" for model in models]
    rows = []
    for name in names:
        baseline = name.replace("val/", "baseline/", 1)
        scores = [_format_score(metrics, name) for metrics in all_metrics]
        rows.append([name, *scores, _format_score(first, baseline)])
    text = _format_table(["metric", *headers, "trivial baseline"], rows)
    text += (
        "\n\nRanges are 95% intervals. The validation examples may have chosen the checkpoint and "
        "any threshold, so the scores can be optimistic. Other sources' images may score lower."
    )
    if models[0].overrides:
        text += (
            f" The scores are from before the overrides {_escape(' '.join(models[0].overrides))}."
        )
    return text


def _describe_formats(graph: TaskGraph, folder: Path, formats: dict[str, Any]) -> str:
    """Return the count of parameters, and a table of each format's size and measured latency."""
    rows = []
    notes = []
    for name, description in formats.items():
        files = [folder / description.get("file", "saved_model.pb")]
        if name == "savedmodel":
            files += folder.glob("variables/*")
        size = sum(file.stat().st_size for file in files if file.exists())

        timing = ["not measured", "", ""]
        if latency := description.get("latency"):
            image_size = "x".join(map(str, latency["image_size"] or ()))
            timing = [f"{latency['milliseconds']:g} ms", image_size, latency["hardware"]]
        rows.append([files[0].name, f"{size / 1e6:.2f} MB", *timing])

        if int8 := description.get("int8"):
            notes.append(
                f"{files[0].name} is quantized to int8. Its {int8['metric']} is "
                f"{int8['int8']:.4g}, against {int8['float32']:.4g} in float32."
            )

    parameters = sum(task.network.count_params() for task in graph.tasks)
    table = _format_table(["file", "size", "latency", "input", "hardware"], rows)
    method = "Latency is the median time for one image on the CPU, without decoding it."
    return "\n\n".join([f"It has {parameters:,} parameters.", table, " ".join([method, *notes])])


def _describe_starting_weights(model: TrainedModel) -> str:
    """Return the sentences that say which weights a run started from, and under what licence."""
    config = model.experiment.config
    sentences = []
    if config.get("init_from"):
        sentences.append(
            f"Training continued from the run {_escape(Path(config['init_from']).name)}."
        )

    settings = config["model"]
    if not settings["_target_"].startswith("pipelines."):
        return " ".join([*sentences, "The network is a custom one. See its code for any licence."])
    if not settings.get("weights"):
        return " ".join([*sentences, "The network uses no pretrained weights."])

    origin = model.run.read_record().get("pretrained") or {}
    name = str(settings["name"])
    sentence = f"The backbone started from {_escape(name if '://' in name else Path(name).name)}"
    if origin.get("revision"):
        sentence += f", at revision {_escape(origin['revision'])}"
    licence = origin.get("licence")
    if licence:
        sentences.append(f"{sentence}. Its publisher states the licence {_escape(licence)}.")
    else:
        sentences.append(
            f"{sentence}. The run has no record of their licence, so look that up at its "
            "publisher before you distribute this model."
        )
    return " ".join(sentences)


def _describe_classes(schema: Schema, record: dict[str, Any]) -> str:
    """Return a table of the classes, tags or values, in the order of the model's outputs."""
    columns: dict[str, Sequence[object]] = {
        "index": range(len(record["classes"])),
        "name": record["classes"],
    }
    if len(schema.class_counts) == len(record["classes"]):
        columns["training examples"] = schema.class_counts
    if "thresholds" in record and record["default_threshold"] is None:
        columns["threshold"] = [f"{threshold:.3g}" for threshold in record["thresholds"]]
    return _format_table(list(columns), zip(*columns.values(), strict=True))


def _read_metrics(model: TrainedModel) -> dict[str, float]:
    """Return the metrics of a model's checkpoint. Only results.json has a best one's intervals."""
    state = model.checkpoint.state
    best = model.run.read_results().get("best") or {}
    return best["metrics"] if best and best["step"] == state.evaluated_at else state.metrics


def _format_score(metrics: dict[str, float], name: str) -> str:
    """Return a metric with any 95% interval, or nothing if there is no such metric."""
    if metrics.get(name) is None:
        return ""
    text = f"{metrics[name]:.4g}"
    if f"{name}_low" in metrics:
        text += f" ({metrics[f'{name}_low']:.4g} to {metrics[f'{name}_high']:.4g})"
    return text


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, with every cell escaped."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)


def _escape(value: object) -> str:
    """Return a value as one line of Markdown that shows as the same text."""
    return MARKDOWN_SYMBOL.sub(lambda match: f"&#{ord(match[0])};", to_single_line(str(value)))
