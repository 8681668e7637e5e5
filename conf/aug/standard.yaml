# The dataset's default augmentations, which its file in conf/dataset/ sets as aug.recipe.
{}
