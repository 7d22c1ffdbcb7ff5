# Model matrices for written and generated formulas. Each column is recorded as its product with a
# fixed vector, on the training rows and on new rows.
source("tests/oracle/common.R")
library(splines)
invisible(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
set.seed(1)

make <- function(n) {
  pick <- function(levels) factor(sample(levels, n, TRUE), levels)
  d <- data.frame(
    y = round(rnorm(n, 10), 3), x = round(runif(n, 0.5, 9), 3), z = round(rnorm(n), 3),
    k = sample(1:4, n, TRUE), m = round(rexp(n) + 0.1, 3),
    a = pick(c("oak", "elm", "fir")), b = pick(c("off", "on")), e = pick(c("p", "q", "r", "s")),
    o = as.ordered(pick(c("low", "mid", "high", "top", "peak"))),
    l = runif(n) > 0.5, s = sample(c("north", "east", "west"), n, TRUE)
  )
  d$e[d$a == "oak" & d$e == "s"] <- "p" # an empty cell
  levels(d$b) <- c("off", "on", "unused")
  d$m[c(3, 11)] <- NA
  d$e[5] <- NA
  d[["my var"]] <- round(rnorm(n), 3)
  d[["my group"]] <- pick(c("u v", "w"))
  d[["größe"]] <- round(rnorm(n), 3)
  d$a.b <- round(rnorm(n), 3)
  d$lambda <- round(rnorm(n), 3)
  d$class <- pick(c("first", "second"))
  d
}
train <- make(90)
new <- make(12)

written <- c(
  "1", "x", "0 + x", "x - 1", "-1 + x", "x + 0 + 1", "x - 0", "a", "0 + a", "0 + a + b", "0 + x + a",
  "0 + x:a", "0 + x:a + b", "0 + a:b", "a:b", "a + a:b", "b + a:b", "a * b", "a * e", "a * b * e",
  "a:b:e", "a:b + a:e", "x:a + x:b", "x + x:a", "a + x:a", "a / b", "a / b / e", "(a + b) / e",
  "a / (b + x)", "b %in% a", "a + b %in% a", "(x + z) %in% (a + b)", "(a + b + x)^2", "(a + b + x)^3",
  "(a + b + x + z)^2 - a:b", "(a * b)^2", "x^2", "(x + z)**2", "a * b - a", "a * b - a - b - 1",
  "a * (b - 1)", "b:a + a", "z:x + x + z", "x:x", "x + x", "(x + z):(a + b)", "x * z * k", "+x",
  "x - (z - 1) + z", "o", "0 + o", "o * a", "o:a", "x * o", "x:o", "0 + o:x", "l", "0 + l", "l * a",
  "l:x", "s", "s * l", "m", "m * e", ".", ". - x", "0 + .", ". + x:a", "b:a + .", ". * b",
  ". + log(x)", "`my var`", "`my var` * `my group`", "`x` + `a`", "größe * a", "a.b + a:b",
  "lambda * class", "log(`my var` + 10)", "I(x^2)", "I(x ** 2)", "I(k^2) + k", "I(-x^2)", "I(2^-z)",
  "I(x^2^0.5)", "I(x*z+1)", "I((x+z)/2)", "I(x - z - 1)", "I(x / z * 2)", "I(k %% 2)", "I(x %/% 2)",
  "I(1/x)", "I(x*1e7)", "I(x*100000)", "I(x * 0.0001)", "I(x*1e-3)", "I(x * 123456)", "I(x + 2.50)",
  "I(x + 1L)", "I(x * pi)", "I(x > 4)", "I(x>=4 & z<0)", "I(x < 2 | m > 1)", "I(m > 1 & z > 0)",
  "I(!l)", "I(!x > 4)", "I(k != 2)", "I(a == 'elm')", 'I(s != "east")', "I(a %in% c('elm', 'fir'))",
  "I(k %in% 2:3)", "I(o > 'mid')", "I(l * x)", "I((x > 4) * (x - 4))",
  "I(x > 4):z", "log(x)", "log(m)", "log(x, 2)", "log(x, base = 10)", "log2(x) + log10(m)",
  "log1p(x)", "exp(z)", "expm1(z)", "sqrt(x)", "abs(z)", "sin(x) + cos(x) + tan(z)",
  "atan(z) + tanh(z)", "asin(x/10) + acos(z/10)", "atan2(z, x)", "sin(2 * pi * x/12)", "floor(x)",
  "round(x, 1)", "sign(z)", "pmin(x, 4)", "pmax(x - 4, 0)", "pmax(x, z, m)",
  "pmin(x, m, na.rm = TRUE)", "ifelse(z > 0, x, 0)", "ifelse(m > 1, x, -x)",
  "ifelse(z > 0, 'up', 'down')", "ifelse(z > 0, l, FALSE)", "ifelse(z > 0, log(abs(z)), 0)",
  "ifelse(is.na(m), 0, m) + is.na(m)", "ifelse(z > 0, x, NA)", "is.na(e)",
  "cut(x, c(0, 3, 6, 9))", "cut(x, breaks = c(-Inf, 2.5, 5, Inf))", "cut(k, 0:4)",
  "cut(k, c(1, 2, 4), include.lowest = TRUE)", "cut(k, c(1, 2, 4), right = FALSE)",
  "cut(k, c(1, 2, 4), right = FALSE, include.lowest = TRUE)",
  "cut(x, c(0, 3, 9), labels = c('small', 'big'))", "cut(x, c(0, 3, 6, 9), labels = FALSE)",
  "cut(x, c(0, 3, 6, 9), ordered_result = TRUE)", "cut(x * 1000, c(0, 3000, 9000))",
  "cut(x, c(0, 3.14159, 9), dig.lab = 5)", "factor(k)", "as.factor(k) * x", "factor(k/2)",
  "factor(l)", "factor(s)", "factor(o)", "factor(o, ordered = FALSE)",
  "factor(k, levels = c(3, 1, 2, 4))", "factor(k, levels = 4:2)",
  "factor(a, levels = c('fir', 'oak', 'elm'))",
  "ordered(k)", "ordered(a)", "ordered(s, levels = c('west', 'north', 'east'))", "ordered(k) * b",
  "relevel(a, ref = 'fir')", "relevel(a, 'elm') * x", "relevel(a, 2)",
  "as.numeric(a)", "as.numeric(l)", "as.numeric(x > 4)", "as.integer(x)",
  "as.numeric(as.character(k))", "scale(x)", "scale(m)", "scale(x) * scale(z)",
  "scale(x, scale = FALSE)", "scale(x, center = FALSE)", "scale(x, center = 2, scale = 3)",
  "scale(log(x))", "poly(x, 1)", "poly(x, 2)", "poly(x, 7)", "poly(x, degree = 3)", "poly(k, 3)",
  "poly(x, 3, raw = TRUE)", "poly(x, 2, raw = T)", "poly(x, 2) + m", "poly(x, 2) * a",
  "a:poly(x, 2)", "poly(x, 2):poly(z, 3)", "poly(log(x), 2)", "o:poly(x, 2):a", "ns(x)", "ns(x, 2)",
  "ns(x, df = 4)", "ns(m, 3)", "ns(z, knots = c(-0.5, 0.5))", "ns(x, 4, intercept = TRUE)",
  "ns(x, 3, Boundary.knots = c(2, 7))", "ns(x, 3) * b", "bs(x)", "bs(x, df = 6)", "bs(m, 5)",
  "bs(x, knots = c(3, 6), degree = 2)", "bs(x, df = 4, degree = 1)", "bs(x, 5, intercept = TRUE)",
  "bs(x, 5, Boundary.knots = c(2, 7))", "x + offset(z)", "offset(log(m)) + a", "cbind(x, z)",
  "C(a, sum)", "C(a, contr.sum) * x", "C(e, helmert)", "C(o, treatment)", "C(a, poly)",
  "C(a, sum) * C(e, sum)", "0 + C(a, sum) + C(e, sum)"
)
# R recomputes these from the new rows, which is a fault; so only their training values count.
stateless_in_r <- c(
  "cut(x, 3)", "cut(m, 4) * b", "I(x - mean(x))", "I(x > median(x))", "I(x/sd(x))",
  "I(scale(x)^2)", "as.numeric(factor(s))", "cut(x, quantile(x, c(0, 0.5, 1)))",
  "factor(k, labels = c('A', 'B', 'C', 'D'))", "relevel(factor(k), '3')", "I(o <= 'high')",
  "as.numeric(o)"
)

atoms <- c("x", "z", "a", "a", "b", "b", "e", "o", "l", "s", "m", "log(x)", "poly(z, 2)", "factor(k)")
grow <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(atoms, 1))
  operator <- sample(c("+", ":", "*", "/", "%in%", "^", "-"), 1, prob = c(6, 5, 3, 1.5, 1, 1, 1))
  left <- grow(depth - 1)
  if (operator == "^") return(sprintf("(%s + %s)^%d", left, grow(depth - 1), sample(2:3, 1)))
  text <- paste(left, operator, grow(depth - 1))
  if (runif(1) < 0.5) paste0("(", text, ")") else text
}

probe <- function(x) I(unname(drop(sin(seq_len(nrow(x))) %*% x)))
record <- function(right, predict = TRUE) {
  text <- paste("y ~", right)
  frame <- model.frame(as.formula(text), train, drop.unused.levels = TRUE)
  layout <- terms(frame)
  x <- model.matrix(layout, frame)
  case <- list(formula = text, rows = nrow(x), names = I(colnames(x)), sums = probe(x))
  if (predict) {
    frame <- model.frame(layout, new, xlev = .getXlevels(layout, frame))
    case$new_sums <- probe(model.matrix(layout, frame, contrasts.arg = attr(x, "contrasts")))
  }
  case
}

generated <- list()
while (length(generated) < 400) {
  right <- paste0(sample(c("", "0 + "), 1, prob = c(3, 1)), grow(sample(2:3, 1)))
  used <- attr(terms(as.formula(paste("y ~", right))), "factors")
  # R drops rows for a variable that was subtracted, and betahat does not.
  if (length(used) == 0 || any(rowSums(used)[-1] == 0)) next
  case <- record(right, predict = FALSE)
  if (length(case$names) <= 48) generated[[right]] <- case
}

changes <- list(
  c("y ~ x + z", ". ~ . - z"), c("y ~ x", "~ . + a"), c("y ~ x * a", ". ~ . - x:a"),
  c("y ~ x + z", "log(.) ~ ."), c("y ~ x + z", ". ~ .^2"), c("y ~ x + z", ". ~ . * a"),
  c("y ~ x - 1", ". ~ . + z"), c("y ~ x - 1", ". ~ . + 1"), c("y ~ x", ". ~ . - x"),
  c("y ~ x + offset(z)", "m ~ . + a"), c("y ~ a / b", ". ~ . + x"), c("y ~ x", ". ~ 1")
)

write_fixture(list(
  train = as_table(train), new = as_table(new),
  cases = suppressWarnings(c(
    lapply(written, record), lapply(stateless_in_r, record, predict = FALSE), unname(generated)
  )),
  updates = lapply(changes, function(pair) {
    c(pair, deparse(update(as.formula(pair[1]), as.formula(pair[2]))))
  })
), "formulas")
