# Like aug=light, but each example is flipped in every other epoch, so consecutive epochs differ.
defaults: [none, _self_]

flip:
  _target_: pipelines.transforms.AlternatingFlip
shift:
  _target_: pipelines.transforms.Shift
  padding: 2 # maximum shift in pixels, in each direction
  reflect: true # fill the uncovered margin with a reflection of the image
