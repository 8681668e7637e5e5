# @package _global_
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageFolder
  disagreements: null # if Label Studio's annotators disagree: the id or e-mail of the one to follow, latest, or skip; null stops and asks
