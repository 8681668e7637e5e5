# The dataset's own recipe, which its file sets as aug.recipe.
{}
