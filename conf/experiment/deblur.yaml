# @package _global_
# Removes a disc (defocus) blur, training on small crops. Set dataset.root.
defaults:
  - _self_
  - override /dataset: edof_pairs
dataset: {train_size: 56}
batch_size: 6
loader: {val_batch_size: 4}
model: {width: 40}
optimizer: {learning_rate: 0.002, betas: [0.9, 0.99]}
trainer: {max_steps: 5000, evaluate_every: 1000}
