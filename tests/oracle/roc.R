# ROC curves, DeLong's intervals and tests, and cheapest thresholds, from pROC.
source("tests/oracle/common.R")
suppressMessages(library(pROC))
set.seed(1)

case <- function(n, share, digits, strength) {
  truth <- c(0, 0, 1, 1, rbinom(n - 4, 1, share))
  first <- round(strength * truth + rnorm(n), digits)
  second <- round(0.6 * first + 0.3 * truth + rnorm(n), digits)
  curve <- function(score, rows = seq_len(n)) {
    roc(truth[rows], score[rows], levels = 0:1, direction = "<")
  }
  a <- curve(first)
  b <- curve(second)
  part <- seq_len(max(6, n %/% 2))
  rates <- c("threshold", "tp", "fp", "tn", "fn", "recall", "specificity", "precision", "fdr", "accuracy")
  cheapest <- coords(a, "best", best.weights = c(5, mean(truth)), transpose = FALSE)$threshold
  list(
    truth = truth, first = first, second = second, part = length(part),
    auc = as.numeric(auc(a)), variance = var(a),
    interval = ci.auc(a)[c(1, 3)], interval_80 = ci.auc(a, conf.level = 0.8)[c(1, 3)],
    paired = roc.test(a, b, method = "delong")$p.value,
    unpaired = roc.test(a, curve(second, part), method = "delong", paired = FALSE)$p.value,
    table = lapply(coords(a, "all", ret = rates, transpose = FALSE), function(x) I(as.character(rev(x)))),
    cheapest = I(as.character(cheapest))
  )
}

write_fixture(list(
  few_ties = case(60, 0.5, 3, 1), heavy_ties = case(200, 0.3, 0, 1.2), rare = case(150, 0.04, 1, 2),
  backwards = case(40, 0.5, 1, -1), tiny = case(8, 0.5, 1, 0.5)
), "roc")
