# Cross-tabulations, correlations and covariances.
source("tests/oracle/common.R")

set.seed(2)
n <- 60
d <- data.frame(a = round(rnorm(n), 4))
d$b <- round(d$a / 2 + rnorm(n), 4)
d$c <- round(d$b / 3 + rnorm(n), 4)
d$tied <- round(d$a + rnorm(n))
d$b[c(4, 17)] <- NA
d$c[c(17, 30, 31)] <- NA

tests <- function(data, method) {
  pairs <- combn(names(data), 2)
  found <- apply(pairs, 2, function(p) suppressWarnings(cor.test(data[[p[1]]], data[[p[2]]], method = method)))
  lapply(found, function(test) unname(c(test$estimate, test$p.value, test$conf.int)))
}
tables <- function(method) list(
  cor = cor(d, use = "pairwise", method = method), complete = cor(d, use = "complete", method = method),
  cov = cov(d, use = "complete", method = method),
  tests = tests(d, method), few = tests(d[1:9, ], method), some = tests(d[1:14, ], method)
)

cars <- MASS::Cars93
chi <- function(counts, ...) {
  test <- suppressWarnings(chisq.test(counts, ...))
  list(test = unname(c(test$statistic, test$parameter, test$p.value)), margins = unclass(addmargins(counts)),
       by_row = unclass(prop.table(counts, 1)), residuals = unclass(test$residuals))
}

write_fixture(list(
  data = as_table(d), pearson = tables("pearson"), spearman = tables("spearman"),
  pairwise_cov = cov(d, use = "pairwise"),
  wide = chi(table(cars$Type, cars$AirBags)), square = chi(table(cars$Origin, cars$Man.trans.avail)),
  plain = chi(table(cars$Origin, cars$Man.trans.avail), correct = FALSE),
  weighted = chi(xtabs(Passengers ~ Origin + DriveTrain, cars))
), "descriptive")
