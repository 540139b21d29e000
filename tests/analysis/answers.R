# Writes answers.json. From the repository's root:
#   python -c "from tests.analysis.support import flights; flights().to_csv('flights.csv', index=False)"
#   Rscript tests/analysis/answers.R flights.csv > tests/analysis/answers.json
suppressMessages({library(VGAM); library(ordinal); library(survey)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
d$delay <- ordered(d$delay, c("early", "on_time", "late", "very_late", "severe"))
d$late <- as.integer(d$delay >= "late")
formula <- delay ~ hour + log(distance) * origin
tight <- vglm.control(epsilon = 1e-12, maxit = 100)
shared <- TRUE ~ hour - 1
families <- list(
  baseline = multinomial(refLevel = 1),
  cumulative = cumulative(parallel = TRUE),
  adjacent = acat(reverse = TRUE, parallel = shared),
  continuation = sratio(parallel = shared)
)
answers <- list()
for (name in names(families)) {
  fit <- suppressWarnings(vglm(formula, families[[name]], d, control = tight))
  average <- function(...) colMeans(predict(fit, modifyList(d, list(...)), type = "response"))
  at <- function(level) average(origin = factor(level, levels(d$origin)))
  answers[[paste0(name, "_predictions")]] <- t(predict(fit, d[1:10, ], type = "response"))
  answers[[paste0(name, "_effects")]] <- c(
    (average(hour = d$hour + 1e-3) - average(hour = d$hour - 1e-3)) / 2e-3,
    (average(distance = d$distance + 1e-2) - average(distance = d$distance - 1e-2)) / 2e-2,
    at("JFK") - at("EWR"), at("LGA") - at("EWR")
  )
}

design <- svydesign(~1, weights = ~weight, data = d)
binary <- svyglm(late ~ hour + log(distance) + origin, design, family = quasibinomial,
                 control = glm.control(1e-14))
answers$survey_binary_estimates <- coef(binary)
answers$survey_binary_errors <- SE(binary)
answers$survey_binary_origin <- regTermTest(binary, ~origin, df = Inf)$chisq
ordinal <- svyolr(delay ~ hour + log(distance) + origin, design, control = list(reltol = 1e-15, maxit = 1000))
answers$survey_ordinal_estimates <- coef(ordinal)
answers$survey_ordinal_errors <- sqrt(diag(vcov(ordinal)))

# Wald tests of equal slopes in the model that shares none, and the likelihood ratio against sharing all.
free <- clm(delay ~ 1, nominal = ~ hour + log(distance) + origin, data = d)
slopes <- function(columns) {
  contrast <- kronecker(diag(5)[columns, , drop = FALSE], diff(diag(4)))
  gap <- contrast %*% coef(free)
  drop(t(gap) %*% solve(contrast %*% vcov(free) %*% t(contrast), gap))
}
answers$equal_slopes_wald <- c(slopes(2:5), slopes(2), slopes(3), slopes(4:5))
answers$equal_slopes_ratio <- 2 * (logLik(free) - logLik(clm(delay ~ hour + log(distance) + origin, data = d)))
answers$free_slopes <- -coef(free)[-(1:4)]

lines <- sapply(answers, function(x) paste(sprintf("%.10g", x), collapse = ", "))
cat("{\n", paste0('  "', names(answers), '": [', lines, "]", collapse = ",\n"), "\n}\n", sep = "")
