# @package _global_
# For the files of annotation tools: boxes, or polygons as masks.
dataset:
  format: null # coco, yolo, voc, labelme or table; null is the one that the root has
  annotations: null # a file, a folder or [several], in the root or not; null finds all in the root
  unannotated: null # an image with no annotation is empty, or skip it; null skips a few, and asks for many
  stated_size: null # where it is not the image's: scale the shapes, or ignore it; null asks
  label_column: null # of a table: the classes, or none; null finds it, or asks
  box_format: null # what a box's numbers are: xyxy, xywh, cxcywh or polygon; null is the format's own
