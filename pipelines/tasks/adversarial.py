"""The non-saturating GAN losses, computed from a discriminator's logits."""

import tensorflow as tf


def compute_generator_loss(fake_logits: tf.Tensor) -> tf.Tensor:
    """Return the mean cross-entropy of generated images against the label "real"."""
    return tf.reduce_mean(tf.nn.softplus(-fake_logits))


def compute_discriminator_loss(real_logits: tf.Tensor, fake_logits: tf.Tensor) -> tf.Tensor:
    """Return the mean cross-entropy on real images plus that on generated images."""
    real_loss = tf.reduce_mean(tf.nn.softplus(-real_logits))
    fake_loss = tf.reduce_mean(tf.nn.softplus(fake_logits))
    return real_loss + fake_loss
