# R's elementary tests, with their printouts, and its adjusted p-values.
source("tests/oracle/common.R")

set.seed(5)
d <- data.frame(
  id = c(1:14, sample(14)), g = factor(rep(c("before", "after"), each = 14), c("before", "after")),
  y = round(rexp(28) + rep(0:1, each = 14) / 2, 4), tied = sample(1:5, 28, TRUE),
  three = sample(c(10, 20, 30), 28, TRUE)
)
sorted <- d[order(d$g, d$id), ]
paired <- function(test, y, ...) test(sorted[[y]][1:14], sorted[[y]][15:28], paired = TRUE, ...)
record <- function(test) list(
  statistic = unname(test$statistic), df = unname(test$parameter), p_value = test$p.value,
  conf_low = as.character(test$conf.int[1]), conf_high = as.character(test$conf.int[2]),
  odds = unname(test$estimate["odds ratio"]), method = trimws(test$method),
  printed = trimws(capture.output(print(test)))
)
tests <- suppressWarnings(list(
  welch = t.test(y ~ g, d), one = t.test(y ~ 1, d, mu = 1, alternative = "greater"),
  pooled = t.test(y ~ g, d, var.equal = TRUE, mu = 0.5, alternative = "less", conf.level = 0.9),
  paired = paired(t.test, "y"), ranks = wilcox.test(y ~ g, d, mu = 0.1),
  tied = wilcox.test(tied ~ g, d), signed = paired(wilcox.test, "y", alternative = "less"),
  plain = wilcox.test(y ~ g, d, exact = FALSE, correct = FALSE, alternative = "greater"),
  zeros = paired(wilcox.test, "tied"), centre = wilcox.test(y ~ 1, d, mu = 1),
  kruskal = kruskal.test(tied ~ three, d), shapiro = shapiro.test(d$y)
))
tables <- list(
  matrix(c(9, 2, 3, 8), 2), matrix(c(5, 0, 1, 4), 2), matrix(c(1, 2, 12, 8, 4, 0, 2, 1, 2), 3),
  matrix(c(1, 2, 1, 0, 3, 3, 6, 1, 10, 10, 14, 9, 6, 7, 12, 11), 4), matrix(c(2, 2, 2, 2, 2, 2), 3),
  matrix(c(80, 136, 97, 87, 372, 119), 2), matrix(c(3, 7, 5, 2, 9, 9, 0, 4, 6, 1, 2, 8, 5, 5), 2)
)
p <- c(0.001, 0.04, NA, 0.012, 0.3, 0.04, 0.02, 0.9, 0.051, 0.008)

write_fixture(list(
  data = as_table(d), tests = lapply(tests, record),
  fisher = lapply(tables, function(x) c(list(counts = x), record(fisher.test(x, workspace = 2e7)))),
  one_sided = record(fisher.test(tables[[1]], alternative = "greater", conf.level = 0.9)),
  p = p, adjusted = sapply(p.adjust.methods, function(method) {
    list(p.adjust(p, method), p.adjust(p, method, n = 15))
  }, simplify = FALSE)
), "elementary")
