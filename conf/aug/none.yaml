recipe: null # no augmentation, not even the dataset's default recipe
