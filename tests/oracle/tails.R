# Upper tails of F, from near one to where they underflow.
source("tests/oracle/common.R")

grid <- expand.grid(above = c(1, 2, 5, 60, 3000), below = c(0.5, 1, 4, 61, 5000, 1e7))
write_fixture(lapply(seq_len(nrow(grid)), function(at) {
  above <- grid$above[at]
  below <- grid$below[at]
  statistic <- signif(exp(c(-9, -1, 0, 0.5, 1, 2, 4, 6, 20) * sqrt(1 / above + 1 / max(below, 1))), 4)
  list(above = above, below = below, statistic = statistic,
       tail = pf(statistic, above, below, lower.tail = FALSE))
}), "tails")
