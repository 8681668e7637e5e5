# @package _global_
# Settings for reading the files of annotation tools: boxes, or polygons that become masks.
dataset:
  format: null # coco, yolo, voc, labelme, label_studio, cvat or table; null detects it from the files in the root
  annotations: null # an annotation file, a folder or [several], inside or outside the root; null finds all in the root
  # With unannotated null, a few such images are skipped, and many stop the load and ask for this
  # setting. In YOLO's layout, null means empty. With mask files, it means a bad example.
  unannotated: null # an image with no annotation: empty (it has no objects) or skip; null is described above
  stated_size: null # if an annotation states a wrong image size: scale (the shapes to fit) or ignore; null stops and asks
  disagreements: null # if Label Studio's annotators disagree: the id or e-mail of the one to follow, latest, or skip; null stops and asks
  label_column: null # the class column of a table of boxes or objects, or none; null detects it, or stops and asks
  box_format: null # what a box's numbers are: xyxy, xywh, cxcywh or polygon; null is the annotation format's default
