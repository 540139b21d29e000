# Writes answers.json. From the repository's root:
#   python -c "from tests.inference.support import flights; flights().to_csv('flights.csv', index=False)"
#   Rscript tests/inference/answers.R flights.csv > tests/inference/answers.json
suppressMessages({library(ordinal); library(sandwich); library(survey)})
d <- read.csv(commandArgs(TRUE)[1], na.strings = "")
d$delay <- ordered(d$delay, c("early", "on_time", "late", "very_late", "severe"))
complete <- d[!is.na(d$late), ]
formula <- late ~ hour + log(distance) + origin
tight <- glm.control(1e-14, 100)
answers <- list()

clustered <- function(fit, data, columns) vcovCL(fit, data[columns], type = "HC0")
binary <- glm(formula, binomial, complete, control = tight)
answers$one_way <- clustered(binary, complete, "carrier")
answers$two_way <- clustered(binary, complete, c("distance", "month"))
answers$indefinite <- clustered(binary, complete, c("distance", "count"))
summer <- subset(complete, month > 5)
answers$filtered <- clustered(glm(formula, binomial, summer, control = tight), summer, "month")
repeated <- complete[rep(seq_len(nrow(complete)), complete$count), ]
answers$frequencies <- clustered(glm(formula, binomial, repeated, control = tight), repeated, "carrier")
ordinal <- clm(update(formula, delay ~ .), data = complete, control = list(gradTol = 1e-10))
answers$ordinal <- clustered(ordinal, complete, "carrier")

surveyed <- function(design) vcov(suppressWarnings(svyglm(formula, design, family = quasibinomial, control = tight)))
answers$weighted <- surveyed(svydesign(~carrier, weights = ~weight, data = complete))
nested <- svydesign(~month, strata = ~origin, weights = ~weight, data = d, nest = TRUE)
answers$strata <- surveyed(nested)
answers$domain <- surveyed(subset(nested, month > 5))
rows <- svydesign(~1, strata = ~month, weights = ~weight, data = d)
answers$rows <- surveyed(rows)
answers$rows_domain <- surveyed(subset(rows, hour > 17 & month > 1))
every <- d[rep(seq_len(nrow(d)), d$count), ]
answers$rows_frequencies <- surveyed(svydesign(~1, strata = ~month, weights = rep(1, nrow(every)), data = every))

# Each with the link that makes R's expected information the observed one.
others <- list(
  poisson = list(hour ~ origin + month + offset(log(distance)), poisson),
  binomial = list(cbind(month, 12 - month + count) ~ origin + hour, binomial),
  gaussian = list(log(distance) ~ origin + hour, gaussian)
)
for (name in names(others)) {
  model <- others[[name]]
  answers[[name]] <- clustered(glm(model[[1]], model[[2]], d, control = tight), d, "carrier")
  answers[[paste0(name, "_rows")]] <- vcov(suppressWarnings(svyglm(model[[1]], rows, family = model[[2]], control = tight)))
}

cat(jsonlite::toJSON(lapply(answers, unname), digits = I(10), pretty = TRUE), "\n")
