# Rubin's rules as mice applies them, to five completions of its nhanes table.
source("tests/oracle/common.R")
library(mice)

imputed <- mice(nhanes, m = 5, seed = 1, printFlag = FALSE)
pooled <- pool(with(imputed, lm(chl ~ age + bmi)))
table <- summary(pooled, conf.int = TRUE)
write_fixture(list(
  completed = lapply(1:5, function(k) as_table(complete(imputed, k)[c("chl", "age", "bmi")])),
  estimate = table$estimate, std_error = table$std.error, p_value = table$p.value,
  conf_low = table[["2.5 %"]], conf_high = table[["97.5 %"]], df = table$df, fmi = pooled$pooled$fmi
), "pooling")
