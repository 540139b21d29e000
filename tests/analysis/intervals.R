# Writes intervals.json, from the flights.csv of answers.R:
#   Rscript tests/analysis/intervals.R flights.csv > tests/analysis/intervals.json
library(ordinal)
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d$delay <- ordered(d$delay, c("early", "on_time", "late", "very_late", "severe"))
d$month <- factor(d$month)
new <- d[seq(1, nrow(d), 800), names(d) != "delay"]

binary <- glm(delay >= "late" ~ hour + log(distance) * origin + month, binomial, d, control = glm.control(1e-14))
link <- predict(binary, new, se.fit = TRUE)
ordinal <- predict(clm(delay ~ log(distance) * origin + month, nominal = ~hour, data = d), new, interval = TRUE)
z <- qnorm(c(0.025, 0.975))
counts <- glm(as.integer(delay) ~ hour + origin + month, poisson, d, control = glm.control(1e-14))
log_mean <- predict(counts, new, se.fit = TRUE)
# Under cloglog, glm has the expected information and clm the observed one, as subfit does.
late <- clm(factor(delay < "late") ~ hour + origin + month, data = d, link = "cloglog")
x <- model.matrix(~ hour + origin + month, new)
x[, -1] <- -x[, -1]
answers <- list(
  poisson = exp(log_mean$fit + outer(log_mean$se.fit, z)),
  binomial = -expm1(-exp(drop(x %*% coef(late)) + outer(sqrt(rowSums(x %*% vcov(late) * x)), z))),
  binary_low = plogis(link$fit - qnorm(0.95) * link$se.fit),
  binary_high = plogis(link$fit + qnorm(0.95) * link$se.fit),
  ordinal_low = t(ordinal$lwr),
  ordinal_high = t(ordinal$upr)
)
lines <- sapply(answers, function(x) paste(sprintf("%.10g", x), collapse = ", "))
cat("{\n", paste0('  "', names(answers), '": [', lines, "]", collapse = ",\n"), "\n}\n", sep = "")
