# Writes answers.json. From the repository's root:
#   python -c "from tests.families.test_answers import flights; flights().to_csv('flights.csv', index=False)"
#   Rscript tests/families/answers.R flights.csv > tests/families/answers.json
suppressMessages({library(MASS); library(ordinal); library(sandwich)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
terms <- c("hour", "distance", "origin")
tight <- glm.control(1e-14, 200)
d$distance <- d$distance / 1000
answers <- list()
keep <- function(family, link, response, estimate, std_error, log_likelihood, ...) {
  answers[[length(answers) + 1]] <<- list(
    family = family, link = link, response = response, estimate = unname(estimate),
    std_error = unname(std_error), log_likelihood = as.numeric(log_likelihood), ...
  )
}
keep_fit <- function(family, link, response, fit, covariance = vcov(fit), ...) {
  stopifnot(fit$converged)
  keep(family, link, response, coef(fit), sqrt(diag(covariance)), logLik(fit), deviance = deviance(fit), ...)
}
fitted_to <- function(response, family, start = NULL) {
  glm(reformulate(terms, response), family, d, start = start, control = tight)
}

fit <- fitted_to("minutes", poisson)
keep_fit("poisson", "log", "minutes", fit, sandwich(fit), dispersion = sum(resid(fit, "pearson")^2) / fit$df.residual)
fit <- glm.nb(reformulate(terms, "minutes"), d, control = glm.control(1e-12, 25))
keep_fit("negative_binomial", "log", "minutes", fit, constant = fit$theta)
for (link in c("log", "identity")) {
  fit <- fitted_to("air_time", Gamma(link), start = c(make.link(link)$linkfun(150), 0, 0, 0, 0))
  keep_fit("gamma", link, "air_time", fit, sandwich(fit), constant = gamma.shape(fit, 100, 1e-7)$alpha)
  fit <- fitted_to("air_time", gaussian(link))
  keep_fit("gaussian", link, "air_time", fit, constant = sqrt(deviance(fit) / nrow(d)))
}
for (link in c("logit", "probit", "cloglog", "cauchit")) keep_fit("binomial", link, "late", fitted_to("late", binomial(link)))

# A continuation ratio is a binary model of the stages that each row reaches.
stages <- do.call(rbind, lapply(0:2, function(j) transform(d[d$grade >= j, ], stage = j, stops = grade == j)))
for (link in c("probit", "cloglog", "cauchit")) {
  fit <- glm(reformulate(c("0", "factor(stage)", terms), "stops"), binomial(link), stages, control = tight)
  keep("continuation", link, "grade", -coef(fit), sqrt(diag(vcov(fit))), logLik(fit))
}
# clm takes 1e5 for infinity, which a Cauchy tail can tell, so that link is not here.
for (link in c("probit", "cloglog", "loglog")) {
  fit <- clm(reformulate(terms, "ordered(grade)"), data = d, link = link, control = list(gradTol = 1e-9))
  keep("cumulative", link, "grade", c(-fit$alpha, fit$beta), sqrt(diag(vcov(fit))), logLik(fit))
}
cat("[\n", paste(sapply(answers, jsonlite::toJSON, digits = 12, auto_unbox = TRUE), collapse = ",\n"), "\n]\n", sep = "")
