# Writes questions.json: Wald tests and likelihood-ratio tests. From the repository's root:
#   python -c "from tests.analysis.support import flights; flights().to_csv('flights.csv', index=False)"
#   Rscript tests/analysis/questions.R flights.csv > tests/analysis/questions.json
suppressMessages({library(VGAM); library(ordinal); library(survey)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d$delay <- ordered(d$delay, c("early", "on_time", "late", "very_late", "severe"))
d$late <- as.integer(d$delay >= "late")
tight <- vglm.control(epsilon = 1e-12, maxit = 100)
answers <- list()

# The estimates, their standard errors and the joint statistic.
wald <- function(fit, weights, values = 0) {
  found <- svycontrast(structure(coef(fit), var = vcov(fit), class = "svystat", statistic = "b"), weights)
  gap <- coef(found) - values
  c(coef(found), SE(found), gap %*% solve(vcov(found), gap))
}
nominal <- suppressWarnings(vglm(delay ~ hour + origin, multinomial(refLevel = 1), d, control = tight))
answers$nominal <- wald(nominal, list(a = c("hour:2" = 1, "hour:3" = -1), b = c("originJFK:4" = 2)), c(0, 0.1))
ordinal <- clm(delay ~ hour * origin, data = d)
answers$ordinal <- wald(ordinal, list(a = c(hour = 1, "hour:originJFK" = 1), b = c(originJFK = 1, originLGA = -1)))
design <- svydesign(~1, weights = ~weight, data = d)
survey <- svyglm(late ~ hour + origin, design, family = quasibinomial, control = glm.control(1e-14))
answers$survey <- wald(survey, list(a = c(originJFK = 1, originLGA = -1)))

steps <- list(
  clm(delay ~ hour, data = d),
  clm(delay ~ hour + origin, data = d),
  clm(delay ~ hour, nominal = ~origin, data = d)
)
ratios <- do.call(anova, steps)
answers$steps <- c(ratios$logLik, ratios$no.par, ratios$AIC, sapply(steps, BIC))
answers$ratios <- c(ratios$LR.stat[-1], ratios$df[-1], ratios$`Pr(>Chisq)`[-1])

lines <- sapply(answers, function(x) paste(sprintf("%.10g", x), collapse = ", "))
cat("{\n", paste0('  "', names(answers), '": [', lines, "]", collapse = ",\n"), "\n}\n", sep = "")
