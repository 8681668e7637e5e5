# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Landmarks
  objective: val/nme # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  # With eye_corners null, they are 36 and 45 if there are 68 points. For any other number of points,
  # errors are divided by the diagonal of the points' bounding box.
  eye_corners: null # indices of the two points whose distance divides the error in val/nme (normalized mean error)
  failure_threshold: 0.08 # an example whose normalized error is larger counts as a failure in val/failure_rate
