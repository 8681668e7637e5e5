"""The glyph task, which redraws a character from a source font in the style of another font."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from pydantic import NonNegativeFloat

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.core.settings import PredictOptions
from pipelines.datasets.fonts import SOURCE_FONT_FILE
from pipelines.io.glyphs import Font
from pipelines.io.images import convert_channels
from pipelines.metrics.base import Metric
from pipelines.metrics.fidelity import compute_ssim
from pipelines.models import StyleUNet
from pipelines.models.unet import PER_STYLE_PREFIX
from pipelines.output_types.base import ServeFn, find_class_index
from pipelines.pictures.examples import format_class, to_picture
from pipelines.pictures.grid import Tile, join_side_by_side
from pipelines.tasks.adversarial import compute_discriminator_loss, compute_generator_loss
from pipelines.tasks.base import NamedOutputs, PredictFn, Task
from pipelines.tasks.warm_start import ClassMatch
from pipelines.transforms import Draw
from pipelines.transforms.normalization import from_pixels, get_normalization, to_pixels
from pipelines.transforms.pixels import round_to_uint8

SOURCE_GLYPH_SIZE = 256  # the height and width at which the characters of text= are rendered


@dataclass(kw_only=True)
class Glyph(Task):
    """Redraw a glyph from the source font in a chosen style, and predict its skeleton too."""

    needs = ("source", "target", "skeleton", "style")
    output_type = output_types.ImagesOutput
    takes_rasters = False
    picture_title = "source, predicted skeleton, output, target"

    model: StyleUNet
    skeleton: NonNegativeFloat = 1.0
    adversarial: NonNegativeFloat = 0.0

    def build(self) -> dict[str, keras.Model]:
        """Build the style generator, and a discriminator if the adversarial loss is used."""
        self.target_spec = self.schema.fields["target"]
        size = self.schema.fixed_size
        channels = self.schema.channels
        style_count = self.schema.num_class_indices
        black_pixel = get_normalization(self.target_spec).normalize(tf.zeros((1, 1, 1, 1)))
        black_level = float(tf.squeeze(black_pixel))

        networks = {
            "generator": self.model.build_generator(size, channels, style_count, black_level)
        }
        if self.adversarial:
            networks["discriminator"] = self.model.build_discriminator(size, channels, style_count)
        return networks

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the glyph's L1 loss, the skeleton's L2 loss, and any adversarial losses."""
        outputs = self.network({"source": batch["source"], "style": batch["style"]}, training=True)
        glyph_loss = tf.reduce_mean(tf.abs(outputs["glyph"] - batch["target"]))
        # A skeleton is so thin that a blank image would have the lowest absolute error.
        skeleton_loss = tf.reduce_mean(tf.square(outputs["skeleton"] - batch["skeleton"]))
        losses = {
            "loss": glyph_loss + self.skeleton * skeleton_loss,
            "glyph": glyph_loss,
            "skeleton": skeleton_loss,
        }

        if self.adversarial:
            real_logits, real_style_loss = self._discriminate(batch, batch["target"])
            fake_logits, fake_style_loss = self._discriminate(batch, outputs["glyph"])
            losses["loss"] += self.adversarial * (
                compute_generator_loss(fake_logits) + fake_style_loss
            )
            patch_loss = compute_discriminator_loss(real_logits, fake_logits)
            losses["discriminator_loss"] = patch_loss + real_style_loss
        return losses

    def predict(self, batch: Batch) -> Batch:
        """Return the glyph and its skeleton for each source glyph and style."""
        return dict(self.network({"source": batch["source"], "style": batch["style"]}))

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that leaves the source glyph unchanged."""
        return {"": lambda batch: {"glyph": batch["source"]}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each glyph's L1 error, on a scale of 0 to 1, and its SSIM."""
        glyph = to_pixels(outputs["glyph"], self.target_spec)
        target = to_pixels(batch["target"], self.target_spec)
        l1 = tf.reduce_mean(tf.abs(glyph - target), [1, 2, 3]) / 255
        return {"l1": l1, "ssim": compute_ssim(glyph, target)}

    def build_metrics(self) -> list[Metric]:
        """Return the L1 and SSIM metrics, and the base task's."""
        return [metrics.L1, metrics.SSIM, *super().build_metrics()]

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw the source, the predicted skeleton, the predicted glyph and the target in a row."""
        predicted = [output[name] for name in ("skeleton", "glyph") if name in output]
        panels = (example["source"], *predicted, example["target"])  # An export has no skeleton.
        row = join_side_by_side([to_picture(panel, self.schema) for panel in panels])
        return Tile(row, f"style {format_class(example['style'], self.schema)}")

    def build_input_specs(self) -> dict[str, tf.TensorSpec]:
        """Return the specs of an export's inputs: the source images and a style index."""
        return super().build_input_specs() | {"style": tf.TensorSpec([None], tf.int32)}

    def serve(self, batch: Batch) -> Batch:
        """Return the uint8 glyph for each source image and style index."""
        one_hot_style = tf.one_hot(batch["style"], self.schema.num_class_indices)
        outputs = self.predict(batch | {"style": one_hot_style})
        return {"image": round_to_uint8(to_pixels(outputs["glyph"], self.target_spec))}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its glyphs normalized as the targets are."""
        serve_in_style = partial(serve, style=tf.argmax(batch["style"], 1, tf.int32))
        pixels = super().predict_with_export(serve_in_style, batch)["image"]
        return {"glyph": from_pixels(pixels, self.target_spec)}

    def predict_without_input(
        self, serve: ServeFn, options: PredictOptions, has_input: bool
    ) -> NamedOutputs | None:
        """Return one image of the option text= in the chosen style, or None for input images.

        Raise UserError if there is neither text nor input, or if the source font cannot be used.
        """
        if not options.text:
            if has_input:
                return None
            raise UserError("text=TEXT is missing.")

        style = np.int32(find_class_index("style", options.style, self.schema.classes))
        font = _load_source_font(options, options.text)

        def draw_character(character: str) -> np.ndarray:
            """Render one character in the source font, and return it in the chosen style."""
            if character.isspace():
                return np.zeros(self.schema.image_shape, np.uint8)
            source = font.render(character, SOURCE_GLYPH_SIZE)[..., None]
            pixels = convert_channels(source, self.schema.channels)
            return serve(images=pixels, style=style)["image"]

        lines = options.text.splitlines()
        line_length = max(len(line) for line in lines)
        rows = []
        for line in lines:
            glyphs = [draw_character(character) for character in line.ljust(line_length)]
            rows.append(np.hstack(glyphs))
        return iter([("text", {"image": np.vstack(rows)})])

    def choose_warm_start_value(
        self, name: str, initial: np.ndarray, saved: np.ndarray, classes: ClassMatch
    ) -> np.ndarray:
        """Return a variable's value with init_from. Saved styles are kept, and new ones follow."""
        if not name.startswith(PER_STYLE_PREFIX):
            return super().choose_warm_start_value(name, initial, saved, classes)

        common_shape = np.minimum(initial.shape, saved.shape)
        common_part = tuple(slice(length) for length in common_shape)
        initial[common_part] = saved[common_part]
        return initial

    def _discriminate(self, batch: Batch, glyphs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the discriminator's logit for each patch of the glyphs, and its style loss."""
        pairs = tf.concat([batch["source"], glyphs], axis=-1)
        logits = self.networks["discriminator"](pairs, training=True)
        style_losses = tf.nn.softmax_cross_entropy_with_logits(batch["style"], logits["style"])
        return logits["patches"], tf.reduce_mean(style_losses)


def _load_source_font(options: PredictOptions, text: str) -> Font:
    """Load the font from font= or from the run's assets.

    Raise UserError if the file does not exist, or if the font lacks a character of the text.
    """
    path = options.font or options.assets / SOURCE_FONT_FILE
    if not path.exists():
        raise UserError(f"{path} does not exist. Give font=FILE, the data's source font.")

    font = Font(path)
    missing_characters = {
        character for character in text if not character.isspace() and not font.has_glyph(character)
    }
    if missing_characters:
        raise UserError(f"The source font has no {', '.join(sorted(missing_characters))}.")
    return font
