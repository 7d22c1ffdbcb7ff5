# Clustered and Newey-West covariances, and the Wald tests that use them.
source("tests/oracle/common.R")
suppressMessages({ library(sandwich); library(lmtest); library(car) })

data(PetersenCL)
set.seed(1)
d <- subset(PetersenCL, firm <= 20)
d <- d[sample(nrow(d), 170), ]
d <- transform(d, x = round(x, 3), y = round(y, 3), z = round(runif(170, 50, 60), 2),
               g = factor(sample(c("a", "b", "c"), 170, TRUE)), w = sample(4, 170, TRUE))
d$t <- rank(10 * d$firm + d$year)
d$yes <- as.integer(d$y > 0)
d$x[c(4, 9)] <- NA
used <- na.omit(d)

covariances <- function(fit) list(
  firm = vcovCL(fit, ~firm), both = vcovCL(fit, ~firm + year),
  pair = vcovCL(fit, droplevels(interaction(used$firm, used$g))),
  lag = NeweyWest(fit, lag = 3, prewhite = FALSE),
  automatic = NeweyWest(fit, order.by = used$t, prewhite = FALSE),
  panel = vcovPL(fit, cluster = used$firm, order.by = used$year, lag = 2, adjust = FALSE)
)
plain <- lm(y ~ x + z + g, used)
crossed <- lm(y ~ x * g, used, contrasts = list(g = "contr.sum"))
by_firm <- vcovCL(plain, ~firm)
write_fixture(list(
  data = as_table(d),
  lm = covariances(plain),
  weighted = covariances(lm(y ~ x + z + g, used, weights = w)),
  logit = covariances(glm(yes ~ x + z + g, binomial, used)),
  p_values = unname(coeftest(plain, by_firm, df = 19)[, 4]),
  overall = waldtest(plain, vcov = by_firm)$F[2],
  nested = waldtest(lm(y ~ x, used), plain, vcov = by_firm)$F[2],
  type2 = Anova(crossed, vcov. = vcovCL(crossed, ~firm))$F[1:3],
  type3 = Anova(crossed, type = 3, vcov. = vcovCL(crossed, ~firm))$F[2:4]
), "covariances")
