shuffle: true # a new order each epoch; false is file order
balance: false # draw every class equally often, by repeating the rare ones
cache: auto # keep loaded images on disk: true, false, or auto where there is room to spare
workers: auto # processes that load; 0 uses threads; auto starts them as the work calls for it
on_bad_file: error # or skip: log it, and train on another example in its place
max_bad_share: 0.1 # with skip, stop all the same once this share of a split is bad
val_batch_size: null # null is batch_size
normalization: null # in place of the dataset's; pretrained models and the GAN set it
images_are_targets: false # spare them noise, erasing and mixing; the GAN sets it
augment_on: auto # host; device, which sends uint8 and augments in the step; auto is device on a GPU
keep_on_device: auto # there, hold the whole training set: true, false, or auto up to 1 GiB
