# Fits the `model` of each JSON file here to its `data`, and compares the answer with the stored one.
# From the repository's root, with a python that has pyarrow on the PATH:
#   Rscript tests/reference/make.R [--write] [FILE ...]
# --write stores the answers. A new case needs only `data`, `source` and `model`.
# Needs the packages VGAM, ordinal, mixtools, numDeriv and jsonlite.
suppressMessages({library(VGAM); library(jsonlite)})

STARTS <- 100
STEP <- 1e-3       # of the differences in eta: their truncation and rounding errors are both near 1e-9
TOLERANCE <- 1e-6  # a hundredth of what the tests allow subfit
np.log <- log

read_parquet <- function(name) {
  csv <- tempfile()
  code <- "import sys, pyarrow.csv as c, pyarrow.parquet as p; c.write_csv(p.read_table(sys.argv[1]), sys.argv[2])"
  # R's library path can lead Python to another Python's library.
  stopifnot(system2("python", shQuote(c("-c", code, file.path("data", name), csv)), env = "LD_LIBRARY_PATH=") == 0)
  read.csv(csv, na.strings = "")
}

# The complete rows, with equal ones merged into a count `n`, which leaves the likelihood unchanged.
# Levels are named so that R's columns get subfit's names.
merged_rows <- function(data, formula) {
  data <- na.omit(data[all.vars(formula)])
  key <- do.call(paste, data)
  rows <- data[!duplicated(key), ]
  rows$n <- tabulate(match(key, unique(key)))
  for (name in Filter(function(name) is.character(rows[[name]]), all.vars(formula[[3]]))) {
    levels <- sort(unique(rows[[name]]), method = "radix")
    rows[[name]] <- factor(rows[[name]], levels, sprintf("[T.%s]", levels))
  }
  rows
}

column_names <- function(x) sub("(Intercept)", "Intercept", colnames(x), fixed = TRUE)

# Observed, expected and HC0 standard errors, from the informations and the sum of the scores' products.
standard_errors <- function(observed, expected, meat) {
  bread <- solve(observed)
  data.frame(
    std_error = sqrt(diag(bread)),
    std_error_expected = if (is.null(expected)) NA else sqrt(diag(solve(expected))),
    std_error_robust = sqrt(diag(bread %*% meat %*% bread))
  )
}

# Categorical models. From eta, (rows, J - 1), each link gives the log probabilities, (rows, J).

normalized <- function(logits) logits - log(rowSums(exp(logits)))
LINKS <- list(
  # log(p_j / p_J)
  baseline = function(eta) normalized(cbind(eta, 0)),
  # log(p_j / p_{j+1})
  adjacent = function(eta) normalized(cbind(eta %*% lower.tri(diag(ncol(eta)), diag = TRUE), 0)),
  # log(p_j / P(Y > j))
  continuation = function(eta) {
    passed <- plogis(-eta, log.p = TRUE) %*% upper.tri(diag(ncol(eta)), diag = TRUE)
    cbind(plogis(eta, log.p = TRUE), 0) + cbind(0, passed)
  },
  # logit P(Y <= j). The difference of two probabilities is written as a product, which keeps the tails.
  cumulative = function(eta) {
    above <- cbind(eta, Inf)
    below <- cbind(-Inf, eta)
    plogis(above, log.p = TRUE) + plogis(-below, log.p = TRUE) + log(-expm1(below - above))
  }
)
FAMILIES <- list(
  baseline = multinomial(), adjacent = acat(reverse = TRUE), continuation = sratio(), cumulative = cumulative()
)

# The derivative of f in column j of eta, by a Richardson difference.
derivative <- function(f, j) function(eta) {
  at <- function(steps) { eta[, j] <- eta[, j] + steps * STEP; f(eta) }
  (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * STEP)
}

fit_categorical <- function(model, formula, rows, by_clm) {
  stopifnot(identical(model$direction, "lower") || identical(model$reference, tail(model$levels, 1)))
  response <- all.vars(formula)[1]
  y <- rows[[response]] <- ordered(rows[[response]], model$levels)
  q <- nlevels(y) - 1
  x <- model.matrix(formula, rows)
  terms <- c("(Intercept)", labels(terms(formula)))
  shared <- terms %in% if (identical(model$shared, "all")) terms[-1] else model$shared

  environment(formula) <- environment()
  estimate <- if (by_clm) {
    fit <- ordinal::clm(formula, data = rows, weights = n, control = list(gradTol = 1e-8, relTol = 1e-12))
    c(fit$alpha, -fit$beta)
  } else {
    constraints <- setNames(lapply(shared, function(one) if (one) matrix(1, q) else diag(q)), terms)
    coef(suppressWarnings(vglm(formula, FAMILIES[[model$family]], rows, weights = n, constraints = constraints,
                               criterion = "coefficients", epsilon = 1e-12, maxit = 40)))
  }

  # Each coefficient's column and category, and for each predictor j the matrix z with eta_j = z estimate.
  categories <- lapply(shared[attr(x, "assign") + 1], function(one) if (one) NA_integer_ else 1:q)
  column <- rep(seq_along(categories), lengths(categories))
  category <- unlist(categories)
  z <- lapply(1:q, function(j) sweep(x[, column], 2, is.na(category) | category == j, "*"))
  eta <- do.call(cbind, lapply(z, `%*%`, estimate))

  link <- LINKS[[model$family]]
  own <- cbind(seq_along(y), as.integer(y))
  scores <- lapply(1:q, function(j) derivative(link, j)(eta))
  summed <- function(entry) {
    pairs <- expand.grid(j = 1:q, k = 1:q)
    Reduce(`+`, Map(function(j, k) crossprod(z[[j]], rows$n * entry(j, k) * z[[k]]), pairs$j, pairs$k))
  }
  errors <- standard_errors(
    observed = summed(function(j, k) -derivative(derivative(link, j), k)(eta)[own]),
    expected = summed(function(j, k) rowSums(exp(link(eta)) * scores[[j]] * scores[[k]])),
    meat = summed(function(j, k) scores[[j]][own] * scores[[k]][own])
  )
  list(
    log_likelihood = sum(rows$n * link(eta)[own]),
    coefficients = data.frame(term = column_names(x)[column], category = model$levels[category],
                              estimate = unname(estimate), errors, row.names = NULL)
  )
}

# Mixtures. `table` has a column for each component: its coefficients, its sigma and its proportion.
# The parameters are all its entries but the last, which makes the proportions sum to 1.

fit_mixture <- function(model, formula, rows) {
  x <- model.matrix(formula, rows)
  y <- model.response(model.frame(formula, rows))
  n <- rows$n
  p <- ncol(x)
  K <- model$components
  proportions <- (p + 2) * seq_len(K - 1)
  as_table <- function(theta) matrix(c(theta, 1 - sum(theta[proportions])), p + 2)

  evaluate <- function(theta) {
    table <- as_table(theta)
    sigma <- rep(table[p + 1, ], each = length(y))
    residual <- (y - x %*% table[1:p, ]) / sigma
    joint <- dnorm(residual) / sigma * rep(table[p + 2, ], each = length(y)) + 1e-300
    list(table = table, residual = residual, member = joint / rowSums(joint), value = sum(n * log(rowSums(joint))))
  }
  scores <- function(theta) with(evaluate(theta), {
    blocks <- lapply(1:K, function(k) cbind(
      member[, k] / table[p + 1, k] * cbind(x * residual[, k], residual[, k]^2 - 1),
      member[, k] / table[p + 2, k] - member[, K] / table[p + 2, K]
    ))
    do.call(cbind, blocks)[, seq_along(theta)]
  })
  gradient <- function(theta) drop(n %*% scores(theta))
  information <- function(theta) -numDeriv::jacobian(gradient, theta)
  value <- function(theta) if (all(as_table(theta)[p + 1:2, ] > 0)) evaluate(theta)$value else -Inf
  m_step <- function(member) head(c(apply(member * n, 2, function(w) {
    line <- lm.wfit(x, y, w)
    c(line$coefficients, sqrt(weighted.mean(line$residuals^2, w)), sum(w) / sum(n))
  })), -1)

  # From lines through random rows: EM, then BFGS.
  climb <- function(start) {
    lines <- replicate(K, { few <- sample(length(y), 5 * p, prob = n); lm.fit(x[few, ], y[few])$coefficients })
    theta <- m_step(diag(K)[max.col(-abs(y - x %*% lines)), ] + 0.01)
    for (step in 1:10) theta <- m_step(evaluate(theta)$member)
    scale <- 1 / sqrt(drop(n %*% scores(theta)^2))
    optim(theta, value, gradient, method = "BFGS", control = list(fnscale = -1, parscale = scale))
  }
  set.seed(1)
  # The likelihood is unbounded, so a start in which a component collapses does not count.
  regular <- function(found) min(as_table(found$par)[p + 1, ]) > 1e-3 * sd(y)
  maxima <- Filter(regular, lapply(1:STARTS, climb))
  table <- as_table(maxima[[which.max(sapply(maxima, `[[`, "value"))]]$par)
  theta <- head(c(table[, order(-table[p + 2, ])]), -1)
  for (step in 1:6) theta <- theta + solve(information(theta), gradient(theta))
  table <- as_table(theta)

  each <- rep(seq_along(n), n)
  capture.output(peer <- mixtools::regmixEM(y[each], x[each, -1], table[p + 2, ], table[1:p, ], table[p + 1, ],
                                            maxit = 3))
  stopifnot(abs(peer$loglik - value(theta)) < 1e-4)

  bread <- rbind(diag(length(theta)), -(seq_along(theta) %in% proportions)) %*% solve(information(theta))
  list(
    log_likelihood = value(theta),
    coefficients = data.frame(
      term = c(column_names(x), "sigma", "proportion"), component = c(col(table)), estimate = c(table),
      std_error = sqrt(diag(bread %*% information(theta) %*% t(bread))), std_error_expected = NA,
      std_error_robust = sqrt(diag(bread %*% crossprod(scores(theta) * sqrt(n)) %*% t(bread)))
    )
  )
}

# The largest gaps: of the estimates in standard errors, and of the others in proportion.
gaps <- function(new, old) {
  ours <- new$coefficients
  stored <- old$coefficients
  stopifnot(new$rows_used == old$rows_used, identical(do.call(paste, ours[1:2]), do.call(paste, stored[1:2])))
  errors <- Filter(function(name) !anyNA(stored[[name]]), grep("std_error", names(stored), value = TRUE))
  c(estimates = max(abs(ours$estimate - stored$estimate) / stored$std_error),
    errors = max(abs(ours[errors] / stored[errors] - 1)),
    log_likelihood = abs(new$log_likelihood / old$log_likelihood - 1))
}

arguments <- commandArgs(TRUE)
files <- setdiff(arguments, "--write")
if (!length(files)) files <- Sys.glob("tests/reference/*.json")
tables <- list()
worst <- 0
for (file in files) {
  case <- fromJSON(file)
  if (is.null(tables[[case$data]])) tables[[case$data]] <- read_parquet(case$data)
  formula <- as.formula(case$model$formula)
  rows <- merged_rows(tables[[case$data]], formula)
  answer <- c(rows_used = sum(rows$n), if (case$model$family == "mixture") {
    fit_mixture(case$model, formula, rows)
  } else {
    fit_categorical(case$model, formula, rows, by_clm = grepl("clm", case$source))
  })
  if ("--write" %in% arguments) {
    typed <- read_json(file)[c("data", "source", "model")]
    write_json(c(typed, answer), file, auto_unbox = TRUE, digits = NA, na = "null", pretty = 1)
  } else {
    found <- gaps(answer, case)
    worst <- max(worst, found)
    cat(sprintf("%-40s", basename(file)), sprintf("%s %.0e", names(found), found), "\n")
  }
}
if (!(worst < TOLERANCE)) stop("An answer differs from the stored one.")
