recipe: null # not even the dataset's own
