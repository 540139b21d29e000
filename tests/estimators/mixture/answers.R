# Writes answers.json. From the repository's root:
#   Rscript tests/estimators/mixture/answers.R > tests/estimators/mixture/answers.json
suppressMessages(library(flexmix))
d <- na.omit(read.csv("data/cancellations.csv", stringsAsFactors = TRUE))
weather <- FLXPmultinom(~ sqrt(rain) + visibility)
counts <- cbind(cancelled, flights - cancelled) ~ visibility
best <- function(formula, k, model, concomitant = NULL) {
  set.seed(1)
  fit <- stepFlexmix(formula, data = d, k = k, model = model, concomitant = concomitant, nrep = 10,
    verbose = FALSE, control = list(minprior = 0, tolerance = 1e-12, iter.max = 2000))
  list(log_likelihood = as.numeric(logLik(fit)), proportions = sort(colMeans(posterior(fit)), decreasing = TRUE))
}
answers <- list(
  gaussian_membership = best(log(cancelled + 1) ~ temperature, 2, FLXMRglm(), weather),
  gaussian_shared = best(temperature ~ visibility, 2, FLXMRglmfix(fixed = ~origin)),
  poisson = best(cancelled ~ visibility, 3, FLXMRglm(family = "poisson", offset = log(d$flights))),
  poisson_membership = best(cancelled ~ visibility, 3, FLXMRglm(family = "poisson", offset = log(d$flights)), weather),
  binomial_both = best(counts, 2, FLXMRglmfix(family = "binomial", fixed = ~origin), weather)
)
cat(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = 10, pretty = TRUE), "\n")
