# As light, but each example is mirrored in every other epoch, so that no epoch repeats the last.
defaults: [none, _self_]

flip:
  _target_: pipelines.transforms.AlternatingFlip
shift:
  _target_: pipelines.transforms.Shift
  padding: 2 # pixels, either way
  reflect: true # fill the margin with the image's reflection
