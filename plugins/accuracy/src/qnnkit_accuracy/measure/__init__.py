"""Running a model in two precisions and comparing every tensor."""
