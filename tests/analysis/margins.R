# Writes margins.json, with marginaleffects 0.32. From the repository's root:
#   python -c "from tests.analysis.support import flights; flights().to_csv('flights.csv', index=False)"
#   Rscript tests/analysis/margins.R flights.csv > tests/analysis/margins.json
suppressMessages({library(marginaleffects); library(splines); library(nnet); library(ordinal)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d$delay <- ordered(d$delay, c("early", "on_time", "late", "very_late", "severe"))
d$late <- as.integer(d$delay >= "late")
d$count <- 1 + d$month %% 3
d$miles <- d$distance / 1000
tight <- glm.control(1e-14, 100)

binary <- late ~ bs(hour, knots = c(10, 16), Boundary.knots = c(4, 24)) + log(miles) * origin
models <- list(
  glm = list(fit = glm(binary, binomial, d, control = tight), wts = FALSE, vcov = TRUE),
  survey = list(fit = glm(binary, quasibinomial, d, weights = weight, control = tight), wts = "weight", vcov = "HC0"),
  multinom = list(
    fit = multinom(delay ~ hour + log(miles) * origin, d, weights = count, reltol = 1e-16, maxit = 5000, Hess = TRUE, trace = FALSE),
    wts = "count", vcov = TRUE
  ),
  clm = list(fit = clm(delay ~ hour * origin + miles + I(miles^2), data = d), wts = FALSE, vcov = TRUE)
)

answers <- lapply(models, function(model) {
  ask <- function(f, keys, ...) {
    table <- as.data.frame(f(model$fit, wts = model$wts, vcov = model$vcov, numderiv = list("fdcenter", eps = 1e-5), ...))
    table[intersect(c(keys, "group", "estimate", "std.error"), names(table))]
  }
  with_group <- function(by) if (inherits(model$fit, "glm")) by else c(by, "group")
  list(
    overall = ask(avg_predictions, c(), newdata = d),
    grid = ask(avg_predictions, c("hour", "origin"), newdata = d, variables = list(hour = c(7, 19), origin = c("JFK", "LGA"))),
    groups = ask(avg_predictions, "origin", newdata = d, by = with_group("origin")),
    effects = ask(avg_slopes, c("term", "contrast"), newdata = d, eps = 1e-4),
    effects_at_by = ask(avg_slopes, c("term", "origin"), newdata = transform(d, hour = 19), variables = c("hour", "miles"), by = with_group("origin"), eps = 1e-4)
  )
})
cat(gsub("],", "],\n", jsonlite::toJSON(answers, dataframe = "columns", digits = I(9)), fixed = TRUE), "\n", sep = "")
