"""The options that mean the same wherever they are taken, described once for every `help()`."""

SHARED_OPTIONS = """
Args:
    formula: As in R: `"y ~ x + log(z)"`, or `"y ~ ."` for every other column.
    spec: A model without its data, such as `bh.LM("y ~ x")`.
    fit: A fitted model.
    data: A polars or pandas frame, an Arrow table, a dict of columns, or a file's path.
    weights: A column's name, or an expression such as `"1 / x"`, that weights the rows. A
        lower-case function also takes a value for each row.
    contrasts: The coding of factors by name: "treatment", "sum", "helmert" or "poly".
    groups: A column whose rows are held out together, wherever rows are held out to
        validate, to tune or to stop early. It is left out of `.`.
    time: A column that orders the rows, so that later rows are predicted from earlier ones
        wherever rows are held out.
    folds: The number of folds, "loo" for one per row, or a column that names each row's fold.
    repeats: How many times the rows are divided into folds anew.
    metric: The name of a score, such as "rmse", "log_loss" or "auc", or a function of the
        true values and the predictions. By default the response decides.
    seed: Fixes every random choice. The result does not depend on the number of threads.
    new_levels: What a level that training never saw gives: the "average" over the levels, a
        "missing" prediction, or an "error". By default lm, glm and multinom refuse it,
        and other models take the average and warn.
    smoothing: Votes added, divided as the training rows are among the classes, so that no
        probability is zero.
    level: The confidence level of the intervals.
    vcov: Other standard errors: "HC0" to "HC3", clusters as "~ firm" or "~ firm + year",
        `bh.NeweyWest()`, a matrix, or "iid" for the model's own.
    alternative: The hypothesis to test for: "two-sided" (or "two.sided"), "less" or "greater".
    columns: Those to use; by default all the numeric ones. A factor becomes indicators.
    scale: Divide each column by its standard deviation.
    row_labels: A column that names the rows.
    truth: The true class of each row.
    positive: The positive class; by default the second of two.
    bins: The number of bins, which hold equally many rows.
    cost_fp: The cost of a false positive.
    cost_fn: The cost of a false negative.
    reward_tp: The reward for a true positive.
    reward_tn: The reward for a true negative.
    path: The file to write.
"""
# Where a result's methods differ.
METHOD_OPTIONS = """
Args:
    data: A table of rows; by default those that were fitted, which a loaded fit lacks.
"""
# For the results that say no more of these methods.
SHARED_METHODS = {
    "tidy": "The result as a table.",
    "glance": "A table of one row about the whole result.",
}
