# @package _global_
# An outline for each object: polygons or run lengths in an annotation tool's files, masks in which
# each object has its own number, a mask file for each object, or a table of run lengths.
defaults:
  - _common
  - _annotated
  - _self_
  - override /task: instances
dataset:
  _target_: pipelines.datasets.ImageInstances
  size: null # size of a training patch in pixels; null chooses it from the objects' sizes, or holds whole images if there is no crop
  longer_side: null # first resize every image so that its longer side has this many pixels; null does so only if the objects are large
  image_dir: null # the image folder in the root or in train/; null finds a name such as images
  mask_dir: null # the mask folder in the root or in train/; null finds a name such as masks, labels or instances
  mask_suffix: null # the end of a mask's file stem, such as _masks, if masks are beside the images; null detects it
  mask_values: null # what gives a mask's object numbers: its values and palette indices (indices), or its colours; null is indices
  objects: null # an object in a mask is all the pixels of a number (numbers), or a connected region (regions); null is numbers, but stops and asks if that looks wrong
  mask_table: null # a CSV file with a row of run lengths (RLE) for each object; null finds one
  run_order: null # whether the run lengths go along rows or columns; null is columns, but stops and asks if that looks wrong
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RareClassCrop, scale: [0.75, 1.33]} # a random patch, of this size relative to the input size
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
loader:
  val_batch_size: 4
batch_size: 4
optimizer: {learning_rate: 0.004}
trainer: {epochs: 20}
