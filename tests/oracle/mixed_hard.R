# lme4's log-likelihood on each design of tests/mixed/hard_designs.py. Odd designs are by REML.
source("tests/oracle/common.R")
suppressMessages(library(lme4))

file <- tempfile(fileext = ".json")
system2("python", c("tests/mixed/hard_designs.py", file))
designs <- jsonlite::read_json(file, simplifyVector = TRUE, simplifyDataFrame = FALSE)

log_lik <- function(seed) {
  design <- designs[[seed + 1]]
  formula <- as.formula(design$formula)
  data <- transform(as.data.frame(design$data), a = factor(a), b = factor(b))
  fit <- if (design$family == "gaussian") {
    lmer(formula, data, REML = seed %% 2 == 1, control = lmerControl(calc.derivs = FALSE))
  } else {
    # At its usual tolerance, lme4 takes the determinant before the modes have settled.
    glmer(formula, data, design$family, glmerControl(calc.derivs = FALSE, tolPwrss = 1e-12))
  }
  c(logLik(fit))
}
quietly <- function(seed) tryCatch(suppressMessages(suppressWarnings(log_lik(seed))), error = \(e) NA)
write_fixture(sapply(seq_along(designs) - 1, quietly), "mixed_hard")
