"""Many fits for little more than the price of one: of groups, or of folds."""
