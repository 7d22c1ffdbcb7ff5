# Cox models and Kaplan-Meier curves on the survival package's own data.
source("tests/oracle/common.R")
suppressMessages({library(survival); library(sandwich)})

lung <- na.omit(lung[c("inst", "time", "status", "age", "sex", "ph.ecog", "wt.loss")])
lung$month <- ceiling(lung$time / 30)
lung$count <- rep_len(1:3, nrow(lung))
lung$share <- round(0.5 + lung$age %% 7 / 4, 2)
tables <- list(lung = lung, heart = heart, veteran = veteran, aml = aml)
columns <- function(x) lapply(as.data.frame(x), I)

cox <- function(data, formula, ties = "efron", weights = NULL, cluster = NULL) {
  d <- tables[[data]]
  d$w <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  f <- as.formula(formula)
  control <- coxph.control(eps = 1e-11, toler.chol = 1e-14)
  fit <- coxph(f, d, weights = w, ties = ties, control = control, x = TRUE)
  robust <- function(by) {
    d$by <- by
    sqrt(diag(vcov(coxph(f, d, weights = w, ties = ties, control = control, cluster = by))))
  }
  known <- list(
    data = data, formula = formula, ties = ties, weights = weights, cluster = cluster,
    coef = as.list(coef(fit)), errors = I(unname(sqrt(diag(vcov(fit))))),
    robust = I(unname(robust(seq_len(nrow(d))))), log_lik = fit$loglik, bic = BIC(fit),
    tests = unname(c(2 * diff(fit$loglik), fit$wald.test, fit$score)),
    concordance = unname(fit$concordance[6:7]),
    link = unname(head(predict(fit, reference = "sample"), 10)),
    martingale = unname(head(resid(fit), 25)), deviance = unname(head(resid(fit, "deviance"), 25)),
    score = unname(head(as.matrix(resid(fit, "score")), 12)),
    dfbeta = unname(head(as.matrix(resid(fit, "dfbeta")), 12)),
    schoenfeld = unname(head(as.matrix(resid(fit, "schoenfeld")), 12)),
    scaled_schoenfeld = unname(head(as.matrix(resid(fit, "scaledsch")), 12)),
    zph = sapply(c("km", "rank", "identity", "log"), simplify = FALSE,
                 function(transform) columns(cox.zph(fit, transform)$table))
  )
  if (!is.null(cluster)) known$clustered <- I(unname(robust(d[[cluster]])))
  if (is.null(weights) && !grepl("strata", formula)) known$sequential <- I(anova(fit)$Chisq[-1])
  new <- d[c(1, 20), setdiff(all.vars(f), all.vars(f[[2]])), drop = FALSE]
  known$times <- unname(quantile(fit$y[, ncol(fit$y) - 1], c(0.2, 0.5, 0.7)))
  known$curves <- lapply(1:2, function(row) {
    curve <- summary(survfit(fit, new[row, , drop = FALSE]), times = known$times)
    curve[c("surv", "std.err", "lower", "upper")]
  })
  known
}

km <- function(data, formula, scale = "log", weights = NULL, tested = formula) {
  d <- tables[[data]]
  d$w <- if (is.null(weights)) 1 else as.numeric(d[[weights]])
  fit <- survfit(as.formula(formula), d, weights = w, conf.type = scale)
  rows <- summary(fit, censored = TRUE)
  known <- list(
    data = data, formula = tested, scale = scale, weights = weights, names = I(c(names(fit$strata), character())),
    table = rows[c("time", "n.risk", "n.event", "n.censor", "surv", "std.err", "lower", "upper")],
    medians = lapply(quantile(fit, 0.5), function(x) I(c(unname(x))))
  )
  if (!is.null(fit$strata) && is.null(weights) && fit$type == "right") {
    test <- survdiff(as.formula(tested), d)
    known$test <- list(statistic = test$chisq, p_value = test$pvalue, expected = rowSums(as.matrix(test$exp)))
  }
  known
}

write_fixture(list(
  tables = lapply(tables, as_table),
  cox = list(
    cox("lung", "Surv(time, status) ~ age + sex + factor(ph.ecog > 1)", cluster = "inst"),
    cox("lung", "Surv(month, status) ~ age + wt.loss + strata(sex)"),
    cox("lung", "Surv(month, status) ~ age + sex", "breslow"),
    cox("lung", "Surv(month, status) ~ age + sex", weights = "count", cluster = "inst"),
    cox("lung", "Surv(month, status) ~ age + sex", weights = "share"),
    cox("lung", "Surv(month, status) ~ age + offset(wt.loss / 50)"),
    cox("veteran", "Surv(time, status) ~ celltype + karno + strata(trt)"),
    cox("heart", "Surv(start, stop, event) ~ age + year + transplant", cluster = "id"),
    cox("heart", "Surv(start, stop, event) ~ age + transplant + strata(surgery)", "breslow")
  ),
  km = list(
    km("aml", "Surv(time, status) ~ x"),
    km("aml", "Surv(time) ~ 1", "plain"),
    km("lung", "Surv(month, status) ~ sex + I(age > 65)", "log-log"),
    km("lung", "Surv(month, status) ~ sex", tested = "Surv(month, status) ~ sex + strata(inst)"),
    km("lung", "Surv(month, status) ~ sex", weights = "count"),
    km("lung", "Surv(month, status) ~ sex", weights = "share"),
    km("heart", "Surv(start, stop, event) ~ surgery")
  )
), "survival")
