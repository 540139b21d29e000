# flexmix from random starts: Rscript flexmix.R FILE COLUMNS COMPONENTS STARTS
# FILE holds raw doubles, column by column: the response, then the design matrix. Each start that keeps
# all its components prints a line with, for each of them, the coefficients, sigma and the proportion.
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- as.integer(arguments[-1])
suppressMessages(library(flexmix))
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), ncol = numbers[1])
data <- data.frame(y = values[, 1], x = I(values[, -1, drop = FALSE]))
set.seed(1)
for (start in seq_len(numbers[3])) {
  # By default flexmix drops any component under 5%, which would change K.
  fit <- try(flexmix(y ~ 0 + x, data, k = numbers[2], control = list(minprior = 0)), silent = TRUE)
  if (!inherits(fit, "try-error") && fit@k == numbers[2]) {
    cat(sprintf("%.17g", rbind(parameters(fit), prior(fit))), "\n")
  }
}
