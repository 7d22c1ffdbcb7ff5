# rpart's trees on complete data. The tables are betahat's built-in ones, with the weights below.
source("tests/oracle/common.R")
library(rpart)

with_weights <- function(data) transform(data, w = 1 + seq_len(nrow(data)) %% 3 / 2)
tables <- lapply(list(
  Boston = MASS::Boston, iris = iris, Cars93 = MASS::Cars93, Smarket = ISLR::Smarket,
  biopsy = na.omit(MASS::biopsy)
), with_weights)

record <- function(table, formula, options = list(), ...) {
  data <- tables[[table]]
  fit <- rpart(as.formula(formula), data, weights = if (is.null(options$weights)) NULL else w,
               xval = 0, ...)
  predictions <- as.matrix(predict(fit, data))
  splits <- fit$frame$var != "<leaf>"
  list(table = table, formula = formula, options = options, terms = I(fit$frame$var[splits]),
       n = I(fit$frame$n), risk = I(fit$frame$dev), cp_table = unname(fit$cptable[, 1:3]),
       predictions = unname(predictions[seq(1, nrow(data), by = 5), , drop = FALSE]))
}

cars <- "Horsepower + Weight + Cylinders + AirBags + DriveTrain + Origin"
biopsy <- "class ~ V1 + V2 + V3 + V4 + V5 + V6 + V7 + V8 + V9"
write_fixture(list(
  numbers = record("Boston", "medv ~ . - w"),
  deep = record("Boston", "medv ~ . - w", list(cp = 0.001), cp = 0.001),
  shallow = record("Boston", "medv ~ . - w", list(max_depth = 2), maxdepth = 2),
  min_split = record("Boston", "medv ~ . - w", list(min_split = 90), minsplit = 90),
  weighted = record("Boston", "medv ~ . - w", list(weights = "w")),
  three_classes = record("iris", "Species ~ . - w"),
  two_classes = record("biopsy", biopsy),
  entropy = record("biopsy", biopsy, list(criterion = "entropy"),
                   parms = list(split = "information")),
  weighted_classes = record("biopsy", biopsy, list(weights = "w")),
  noise = record("Smarket", "Direction ~ Lag1 + Lag2 + Lag3 + Volume"),
  factors = record("Cars93", paste("Price ~ Type + Manufacturer +", cars)),
  factors_and_classes = record("Cars93", "Type ~ Cylinders + AirBags + DriveTrain + Origin")
), "trees")
