# @package _global_
# Undoing a disc blur, learned on small crops. Give dataset.root.
defaults:
  - _self_
  - override /dataset: edof_pairs
dataset: {train_size: 48}
batch_size: 8
loader: {val_batch_size: 4}
trainer: {max_steps: 3000, evaluate_every: 500}
