# For each formula, a line of JSON with its logistic regression. cases.py runs this; R 4.2.2 gave answers.json.
library(splines)
folder <- commandArgs(TRUE)[1]
read <- function(name) {
  data <- read.csv(file.path(folder, name), check.names = FALSE)
  data$t <- as.POSIXct(data$t, origin = "1970-01-01", tz = "UTC")
  data$day <- as.Date(data$day)
  data
}
fitted <- read("fitted.csv")
new <- read("new.csv")
json <- function(values) paste0("[", paste(ifelse(is.na(values), "null", sprintf("%.12g", values)), collapse = ", "), "]")

for (formula in readLines(file.path(folder, "formulas.txt"))) {
  fit <- glm(as.formula(formula), binomial, fitted, control = list(epsilon = 1e-11))
  cat(sprintf(
    '{"log_likelihood": %.12g, "coefficients": %s, "predictions": %s}\n',
    logLik(fit), json(coef(fit)), json(suppressWarnings(predict(fit, new, type = "response")))
  ))
}
