shuffle: true # shuffle the training examples in each epoch; false reads them in file order
balance: false # draw every class equally often, by repeating the examples of rare classes
cache: auto # cache decoded images on disk: true, false, or auto, which does if there is enough free space
workers: auto # number of loader processes; 0 loads in threads; auto starts them as they are needed
on_bad_file: error # if an example does not load: error, or skip, which logs it and trains on another one instead
max_bad_share: 0.1 # with on_bad_file=skip, still stop if more than this fraction of a split is bad
val_batch_size: null # batch size for validation and test; null is batch_size
normalization: null # overrides dataset.normalization, as pretrained models and the GAN do; null does not
images_are_targets: false # treat the images as targets, which get no noise, erasing or mixing; the GAN sets this
augment_on: auto # host, or device, which sends uint8 and augments inside the step; auto is device on a GPU
keep_on_device: auto # when augmenting on the device, keep the whole training set there: true, false, or auto (up to 1 GiB)
