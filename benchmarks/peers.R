# One R peer's whole process: Rscript peers.R NAME FAMILY FOLDER COMPONENTS MEMBERSHIP
# FOLDER has one file of raw doubles for each column, the quickest form that base R can read, and a
# NAME.levels file for each factor. The output is as in peers.py.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
family <- arguments[2]
suppressMessages(library(c(clm = "ordinal", vgam = "VGAM", flexmix = "flexmix")[[peer]], character.only = TRUE))
start <- Sys.time()

files <- list.files(arguments[3], "\\.bin$", full.names = TRUE)
data <- list2DF(setNames(lapply(files, function(file) {
  values <- readBin(file, "double", file.size(file) / 8)
  labels <- sub("bin$", "levels", file)
  if (file.exists(labels)) structure(as.integer(values), levels = paste0("[T.", readLines(labels), "]"), class = "factor") else values
}), sub("\\.bin$", "", basename(files))))
terms <- setdiff(names(data), "y")
row <- function(term, owner, value) sprintf('["%s", %s, %.12g]', sub("(Intercept)", "Intercept", term, fixed = TRUE), owner, value)

if (peer == "clm") {
  data$y <- ordered(data$y)
  fit <- if ("f5" %in% terms) clm(reformulate(setdiff(terms, "x1"), "y"), nominal = ~x1, data = data) else clm(y ~ ., data = data)
  rows <- row(names(fit$beta), "null", fit$beta)
} else if (peer == "vgam") {
  data$y <- ordered(data$y)
  link <- switch(family, baseline = multinomial(refLevel = 1), adjacent = acat(parallel = TRUE), continuation = cratio(parallel = TRUE))
  table <- coef(vglm(reformulate(terms, "y"), link, data), matrix = TRUE)
  rows <- if (family == "baseline") row(rownames(table), col(table), table) else row(rownames(table)[-1], "null", table[-1, 1])
} else {
  set.seed(1)
  clusters <- kmeans(data$y, as.integer(arguments[4]), algorithm = "Lloyd", iter.max = 20)$cluster
  membership <- if (nzchar(arguments[5])) FLXPmultinom(reformulate(arguments[5]))
  fit <- flexmix(reformulate(terms, "y"), data, cluster = clusters, concomitant = membership)
  table <- parameters(fit)[, order(-prior(fit)), drop = FALSE]
  rows <- row(sub("coef.", "", rownames(table), fixed = TRUE), col(table), table)
}
cat(sprintf('{"seconds": %f, "estimates": [%s]}\n', as.numeric(Sys.time() - start, units = "secs"), paste(rows, collapse = ", ")))
