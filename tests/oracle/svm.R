source("tests/oracle/common.R")
library(e1071)
set.seed(1)

simulate <- function(rows) {
  d <- data.frame(
    x = round(rnorm(rows), 3), z = round(50 + 8 * rnorm(rows), 2),
    g = factor(sample(c("elm", "fir", "oak"), rows, TRUE)),
    h = factor(sample(c("dry", "wet"), rows, TRUE))
  )
  d$y <- round(10 + 3 * d$x + 4 * sin(d$z / 6) + as.integer(d$g) + rnorm(rows), 3)
  d$two <- cut(d$y, c(-Inf, 13, Inf), c("no", "yes"))
  d$three <- cut(d$y, c(-Inf, 10, 14, Inf), c("low", "mid", "high"))
  d
}
# e1071 orders the classes as they first appear, so let that be the order of the levels.
train <- simulate(120)
train <- train[order(train$y), ]
test <- simulate(15)

case <- function(formula, ..., class_weights = NULL) {
  weights <- if (is.list(class_weights)) unlist(class_weights) else class_weights
  fit <- svm(as.formula(formula), train, ..., class.weights = weights, tolerance = 1e-8)
  predicted <- predict(fit, test, decision.values = TRUE)
  list(
    formula = formula, options = list(..., class_weights = class_weights),
    predicted = if (is.factor(predicted)) as.character(predicted) else unname(predicted),
    decisions = if (is.factor(predicted)) unname(attr(predicted, "decision.values")),
    support = sort(fit$index), gamma = fit$gamma
  )
}
cases <- list()
for (response in c("two", "three", "y")) {
  formula <- paste(response, "~ x + z + g + h")
  cases <- c(cases, list(
    case(formula),
    case(formula, kernel = "linear"),
    case(formula, kernel = "polynomial"),
    case(formula, kernel = "sigmoid", gamma = 0.02, coef0 = -0.5),
    case(formula, kernel = "polynomial", degree = 2, coef0 = 1, cost = 5),
    case(formula, cost = 100, gamma = 0.5),
    case(formula, scale = FALSE)
  ))
}
cases <- c(cases, list(
  case("y ~ x * g + poly(z, 2) + ordered(h)", epsilon = 0.3),
  case("y ~ x + z", epsilon = 0),
  case("two ~ x + z", class_weights = list(yes = 4)),
  case("three ~ x + z", class_weights = "inverse", cost = 50),
  case("three ~ x + z", class_weights = list(low = 2, high = 3), kernel = "linear")
))

# Whole numbers, since class::knn sees only the ties that rounding leaves exact.
points <- function(d) data.frame(x = round(10 * d$x), z = round(d$z), y = d$three)
neighbours <- function(k) {
  found <- class::knn(points(train)[1:2], points(test)[1:2], train$three, k = k, prob = TRUE)
  list(class = as.character(found), share = attr(found, "prob"))
}

write_fixture(list(
  svm = list(train = as_table(train), test = as_table(test), cases = cases),
  knn = list(
    train = as_table(points(train)), test = as_table(points(test)),
    results = lapply(c("1" = 1, "4" = 4, "15" = 15), neighbours)
  )
), "svm")
